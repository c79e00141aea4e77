---
# A preview cannot ask a release or an image that is not there yet, and reports a change.
# Its stand-in must still read the input, or Ansible may meet a closed pipe.
- name: Write the daemons' configuration
  ansible.builtin.command:
    cmd: "{{ 'sed d' if config_unknown else '/opt/appliance/current/bin/python -I -m appliance.install.configure' }}"
    stdin: >-
      {{ {'settings': appliance.settings, 'pool_bytes': preflight_facts.pool_bytes, 'check': ansible_check_mode}
         | to_json }}
  register: config_result
  changed_when: config_unknown or (config_result.rc == 0 and (config_result.stdout | from_json).changed)
  check_mode: false
  vars:
    config_unknown: "{{ ansible_check_mode and (release_result is changed or image_result is changed) }}"

- name: Show what the registries did not say
  ansible.builtin.debug:
    msg: "{{ (config_result.stdout | from_json).notes }}"
  when: config_result.stdout | length > 0
