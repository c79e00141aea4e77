---
- name: Find what sftp, scp and tar are linked with
  ansible.builtin.command: ldd /usr/lib/openssh/sftp-server /usr/bin/scp /usr/bin/tar
  register: release_ssh_linked
  changed_when: false
  check_mode: false

- name: Give workspaces sftp, scp and tar, with their libraries
  ansible.builtin.copy:
    src: "{{ item }}"
    remote_src: true
    dest: /opt/appliance/tools/ssh/lib/{{ item | basename }}
    owner: root
    group: root
    mode: "0755"
  loop: "{{ release_ssh_linked.stdout | regex_findall('/[^\\s:]+') | unique }}"

- name: Give workspaces the launchers of sftp, scp and tar
  ansible.builtin.copy:
    src: ssh-program
    dest: /opt/appliance/tools/ssh/{{ item }}
    owner: root
    group: root
    mode: "0755"
  loop: [scp, sftp-server, tar]
