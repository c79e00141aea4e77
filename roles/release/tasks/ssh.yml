---
- name: Find what the programs for workspaces are linked with
  ansible.builtin.command: ldd /usr/lib/openssh/sftp-server /usr/bin/scp /usr/bin/tar /usr/bin/bwrap /usr/bin/rg
  register: release_ssh_linked
  changed_when: false
  check_mode: false

- name: Give workspaces those programs, with their libraries
  ansible.builtin.copy:
    src: "{{ item }}"
    remote_src: true
    dest: /opt/appliance/tools/ssh/lib/{{ item | basename }}
    owner: root
    group: root
    mode: "0755"
  loop: "{{ release_ssh_linked.stdout | regex_findall('/[^\\s:]+') | unique }}"

- name: Give workspaces the launchers of those programs
  ansible.builtin.copy:
    src: ssh-program
    dest: /opt/appliance/tools/ssh/{{ item }}
    owner: root
    group: root
    mode: "0755"
  loop: [bwrap, rg, scp, sftp-server, tar]
