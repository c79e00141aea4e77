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
    # Ansible clears its own files away only seconds after the job, which may be after we have left.
    ansible_remote_tmp: "{{ '/tmp' if ansible_become else preflight_folder.path }}"
  tags: [quiet]
