---
- name: Find out how the console is reached
  ansible.builtin.command:
    argv: [/opt/appliance/current/bin/python, -I, -m, appliance.install.welcome, "{{ appliance_host }}"]
  changed_when: false
  when: not ansible_check_mode
  tags: [quiet, last_words]
