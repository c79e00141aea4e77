---
- name: Use the appliance, then reboot its host
  hosts: all
  gather_facts: false
  tasks:
    - name: Write a file in a new workspace
      ansible.builtin.shell: appliance ws create demo && appliance ws exec demo -- sh -c 'echo kept > ~/note'
      changed_when: true

    - name: Reboot
      ansible.builtin.command: "{{ lab }} --reboot {{ lab_name }}"
      delegate_to: localhost
      changed_when: true

    - name: Wait for sshd
      ansible.builtin.wait_for_connection:
        timeout: 60

    - name: Wait for the workspace to come back by itself
      ansible.builtin.shell: appliance status && appliance ws exec demo -- true
      register: back
      until: back.rc == 0
      retries: 60
      delay: 1
      changed_when: false
