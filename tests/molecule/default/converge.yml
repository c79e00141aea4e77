---
- name: Install as an operator does
  hosts: all
  gather_facts: false
  tasks:
    # With no network of its own, the installer can reach only the lab host, through ssh's ProxyCommand.
    - name: Run the installer over ssh
      ansible.builtin.command:
        argv:
          - unshare
          - --net
          - "{{ ansible_playbook_python }}"
          - -c
          - from appliance.cli.main import main; main()
          - install
          - --inventory={{ scratch }}/appliance.yaml
        chdir: "{{ checkout }}"
      environment:
        ANSIBLE_SSH_COMMON_ARGS: -F {{ lab_ssh_config }}
      delegate_to: localhost
      register: install
      changed_when: "'Nothing changed' not in install.stdout"
      failed_when: >-
        install.rc != 0 or 'LABSECRET' in install.stdout + install.stderr
        or '  ssh -L 8443:127.0.0.1:8443 ops@lab-host' not in install.stdout_lines
