---
- name: Install the rest
  ansible.builtin.import_tasks: install.yml
  vars:
    packages_purpose: that the daemons need
    packages_wanted: >-
      {{ packages_needed | reject('in', packages_for_image)
         | reject('in', [] if appliance.settings.harden else packages_for_harden)
         | reject('in', [] if appliance.settings.tls.type | default('') == 'acme' else packages_for_acme) | list }}
