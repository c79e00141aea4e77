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

# From the image, since on the host this package would replace the busybox that its initramfs is made with.
- name: Give workspaces a shell for images that have none
  ansible.builtin.copy:
    src: /var/lib/appliance/images/default/rootfs/bin/busybox
    remote_src: true
    dest: /opt/appliance/tools/busybox
    owner: root
    group: root
    mode: "0755"
  when: not (ansible_check_mode and image_result is changed)

- name: Show what was left out of the image
  ansible.builtin.debug:
    msg: "{{ (image_result.stdout | from_json).notes }}"
