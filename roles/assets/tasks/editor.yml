---
- name: Install the editor
  ansible.builtin.import_tasks: fetch.yml
  vars:
    assets_part: editor
    assets_title: VS Code for workspaces

- name: Give workspaces their editor's launcher
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: /opt/appliance/tools/{{ item }}
    owner: root
    group: root
    mode: "0755"
  loop: [start-editor, start-editor.js]
