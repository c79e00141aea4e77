---
all:
  hosts:
    lab-host:
      ansible_ssh_args: -F {{ lab_ssh_config }}
  vars:
    checkout: "{{ playbook_dir }}/../../.."
    scratch: "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}"
    lab_name: "{{ lookup('ansible.builtin.env', 'APPLIANCE_MOLECULE_LAB', default='molecule') }}"
    lab_cache: "{{ lookup('ansible.builtin.env', 'APPLIANCE_LAB_CACHE', default='/var/cache/appliance-lab') }}"
    lab_ssh_config: "{{ lab_cache }}/labs/{{ lab_name }}/ssh_config"
    lab: "{{ checkout }}/tests/lab/run"
