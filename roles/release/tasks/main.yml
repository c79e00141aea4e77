---
- name: Install release {{ appliance.release }}
  ansible.builtin.command: "{{ appliance_step }} release {{ appliance_check }}"
  register: release_result
  changed_when: release_result.rc == 0 and (release_result.stdout | from_json).changed
  check_mode: false
  tags: [slow]

- name: Link the appliance command
  ansible.builtin.file:
    path: /usr/local/bin/appliance
    src: /opt/appliance/current/bin/appliance
    state: link
    follow: false
    force: true

- name: Give workspaces their init
  ansible.builtin.copy:
    src: /usr/bin/catatonit
    remote_src: true
    dest: /opt/appliance/tools/init
    owner: root
    group: root
    mode: "0755"
  # In a preview, the package that it comes from may not be there yet.
  when: not (ansible_check_mode and packages_result is changed)

- name: Give workspaces sftp, scp, tar, bubblewrap and ripgrep
  ansible.builtin.include_tasks: ssh.yml
  when: not (ansible_check_mode and packages_result is changed)

- name: Give workspaces their appliance command
  ansible.builtin.copy:
    src: appliance-inside
    dest: /opt/appliance/tools/bin/appliance
    owner: root
    group: root
    mode: "0755"

- name: Give workspaces their installer of coding clients
  ansible.builtin.copy:
    src: install-client
    dest: /opt/appliance/tools/install-client
    owner: root
    group: root
    mode: "0755"
