---
# A preview cannot ask a release or an image that is not there yet, and reports a change.
# Its stand-in must still read the input, or Ansible may meet a closed pipe.
- name: Fetch {{ assets_title }}
  ansible.builtin.command:
    cmd: "{{ 'sed d' if assets_unknown else '/opt/appliance/current/bin/python -I -m appliance.install.assets ' ~ assets_part }}"
    stdin: "{{ {'settings': appliance.settings, 'check': ansible_check_mode} | to_json }}"
  register: assets_result
  changed_when: assets_unknown or (assets_result.rc == 0 and (assets_result.stdout | from_json).changed)
  check_mode: false
  vars:
    assets_unknown: "{{ ansible_check_mode and (release_result is changed or image_result | default({}) is changed) }}"

- name: Say what could not be fetched
  ansible.builtin.debug:
    msg: "{{ (assets_result.stdout | from_json).notes }}"
  when: assets_result.stdout | length > 0
