---
- name: Install the image builder
  ansible.builtin.import_tasks: install.yml
  vars:
    packages_purpose: that build the image
    packages_wanted: "{{ packages_for_image }}"
