---
- name: Build the default image
  ansible.builtin.async_status:
    jid: "{{ image_job.ansible_job_id }}"
  register: image_result
  until: image_result is finished
  retries: 3600
  delay: 1
  changed_when: image_result.rc | default(1) == 0 and (image_result.stdout | from_json).changed
  check_mode: false
  vars:
    ansible_async_dir: "{{ preflight_folder.path }}"
  tags: [slow]

- name: Show what was left out of the image
  ansible.builtin.debug:
    msg: "{{ (image_result.stdout | from_json).notes }}"
