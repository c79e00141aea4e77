---
- name: Remove the host
  hosts: all
  gather_facts: false
  tasks:
    - name: Stop the lab
      ansible.builtin.command:
        cmd: "{{ lab }} --stop {{ lab_name }}"
        removes: "{{ lab_ssh_config }}"
      delegate_to: localhost
