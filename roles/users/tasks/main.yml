---
- name: Make a group for each daemon
  ansible.builtin.group:
    name: "{{ item }}"
    system: true
  loop: "{{ users_names }}"

- name: Make a user for each daemon
  ansible.builtin.user:
    name: "{{ item }}"
    group: "{{ item }}"
    system: true
    home: /nonexistent
    create_home: false
    shell: /usr/sbin/nologin
  loop: "{{ users_names }}"
