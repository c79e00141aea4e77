---
- name: Store the inventory's credentials
  ansible.builtin.command:
    argv: "{{ appliance_cli.split() + ['credential', 'set', item.name, '--org', item.organisation] }}"
    stdin: "{{ lookup('ansible.builtin.file', item.path, rstrip=false) }}"
    stdin_add_newline: false
  loop: "{{ appliance.credentials }}"
  register: credentials_stored
  changed_when: credentials_stored.rc == 0 and credentials_stored.stdout is not search('(?<![a-z0-9-])unchanged(?![a-z0-9-])')
  failed_when: false
  no_log: true
  when: not ansible_check_mode

# The task above shows nothing, not even why it failed. The command's own errors never hold the value.
- name: Report credentials that were refused
  ansible.builtin.fail:
    msg: "{{ credentials_refused | map(attribute='stderr') | list }}"
  when: credentials_refused | length > 0
  vars:
    credentials_refused: "{{ credentials_stored.results | selectattr('rc', 'defined') | rejectattr('rc', 'eq', 0) | list }}"

- name: Say which keys could not be checked
  ansible.builtin.debug:
    msg: "{{ credentials_unchecked }}"
  when: credentials_unchecked | length > 0
  vars:
    credentials_unchecked: "{{ credentials_stored.results | selectattr('stderr', 'defined') | map(attribute='stderr') | select | list }}"

- name: Say what a preview leaves out
  ansible.builtin.debug:
    msg: [Credentials are not compared in a preview.]
  when: ansible_check_mode and appliance.credentials | length > 0
