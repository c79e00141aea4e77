---
# Each script in checks/ asks the running system something. Its whole answer must equal the file beside it.
- name: Verify the host after its reboot
  hosts: all
  gather_facts: false
  tasks:
    - name: Compare each answer with the expected one
      ansible.builtin.command:
        argv:
          - bash
          - -c
          - diff --unified - <(bash -euo pipefail -c "$0" < /dev/null 2>&1 || echo "failed with $?")
          - "{{ lookup('ansible.builtin.file', 'checks/' + item + '.sh') }}"
        stdin: "{{ lookup('ansible.builtin.file', 'checks/' + item + '.txt') }}"
        expand_argument_vars: false
      loop: [owners, daemons, listeners, host-rules, organisation-rules, hardening, workspace]
      changed_when: false
