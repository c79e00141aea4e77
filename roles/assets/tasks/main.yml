---
- name: Install the console's terminal
  ansible.builtin.import_tasks: fetch.yml
  vars:
    assets_part: terminal
    assets_title: the console's terminal
