---
- name: Install the packages {{ packages_purpose }}
  ansible.builtin.command: "{{ appliance_step }} packages {{ appliance_check }} {{ packages_wanted | join(' ') }}"
  register: packages_result
  changed_when: packages_result.rc == 0 and (packages_result.stdout | from_json).changed
  check_mode: false
