---
- name: Boot a blank host
  hosts: all
  gather_facts: false
  tasks:
    - name: Start the lab
      ansible.builtin.command: "{{ lab }} --blank --keep {{ lab_name }}"
      delegate_to: localhost
      changed_when: true

    - name: Make the operator's account
      ansible.builtin.shell: |
        set -e
        useradd --create-home --password '*' ops
        cp --recursive /root/.ssh /home/ops
        chown --recursive ops: /home/ops
        echo 'ops ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/ops
      changed_when: true

    - name: Fetch the lab's CA
      ansible.builtin.fetch:
        src: /usr/local/share/ca-certificates/lab-ca.crt
        dest: "{{ scratch }}/"
        flat: true

    - name: Write the inventory and its credential
      ansible.builtin.copy:
        dest: "{{ scratch }}/{{ item.key }}"
        content: "{{ item.value }}"
        mode: "0600"
      loop: "{{ files | dict2items }}"
      loop_control:
        label: "{{ item.key }}"
      vars:
        files:
          appliance.yaml: "{{ lookup('ansible.builtin.file', 'inventory.yaml') }}"
          anthropic.key: "sk-ant-LABSECRET-molecule\n"
      delegate_to: localhost
