---
- name: Install the kernel settings
  ansible.builtin.copy:
    src: kernel
    dest: /opt/appliance/libexec/kernel
    owner: root
    group: root
    mode: "0755"

- name: Raise the kernel's limits
  ansible.builtin.command:
    cmd: sh -s -- {{ appliance_check }}
    stdin: "{{ lookup('ansible.builtin.file', 'kernel') }}"
  register: kernel_result
  changed_when: kernel_result.stdout is search('^raised ', multiline=true)
  check_mode: false

- name: Show the limits that could not be raised
  ansible.builtin.debug:
    msg: "{{ kernel_result.stdout_lines | reject('match', 'raised ') | list }}"
