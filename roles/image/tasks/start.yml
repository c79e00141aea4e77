---
- name: Start building the default image
  ansible.builtin.command: "{{ appliance_step }} image {{ appliance_check }}"
  async: 3600
  poll: 0
  register: image_job
  changed_when: false
  check_mode: false
  vars:
    ansible_async_dir: "{{ preflight_folder.path }}"
  tags: [quiet]
