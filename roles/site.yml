---
# Run by `appliance install`, which writes the plan. A task tagged `quiet` is shown only if it changes something
# or fails; one tagged `slow` is also announced as it starts, and the notes of one tagged `last_words` come last.
- name: Install the appliance
  hosts: all
  gather_facts: false
  vars:
    appliance: "{{ lookup('ansible.builtin.file', lookup('ansible.builtin.env', 'APPLIANCE_PLAN')) | from_json }}"
    appliance_step: /usr/bin/python3 -I {{ preflight_folder.path }}/steps.pyz
    # Root may be signed in to another appliance, which must get neither these questions nor the credentials.
    appliance_cli: env -i LANG=C.UTF-8 XDG_CONFIG_HOME=/nonexistent /usr/local/bin/appliance
    appliance_check: "{{ '--check' if ansible_check_mode else '' }}"
  tasks:
    - name: Install
      block:
        - name: Check the host
          ansible.builtin.import_role:
            name: preflight
        - name: Make the service users
          ansible.builtin.import_role:
            name: users
        - name: Make the folders
          ansible.builtin.import_role:
            name: folders
        # The image takes longest, so it is built while the other roles run.
        - name: Install what builds the image
          ansible.builtin.import_role:
            name: packages
            tasks_from: builder
        - name: Start building the image
          ansible.builtin.import_role:
            name: image
            tasks_from: start
        - name: Install the other packages
          ansible.builtin.import_role:
            name: packages
        - name: Install the release
          ansible.builtin.import_role:
            name: release
        - name: Install the editor
          ansible.builtin.import_role:
            name: assets
            tasks_from: editor
        - name: Prepare the kernel
          ansible.builtin.import_role:
            name: kernel
        - name: Install the units
          ansible.builtin.import_role:
            name: units
        - name: Finish the image
          ansible.builtin.import_role:
            name: image
        # After the image, whose npm knows its own default registry.
        - name: Install the console's assets
          ansible.builtin.import_role:
            name: assets
        - name: Configure the daemons
          ansible.builtin.import_role:
            name: config
        - name: Harden the host, if asked
          ansible.builtin.import_role:
            name: harden
        - name: Start the daemons
          ansible.builtin.import_role:
            name: daemons
        - name: Store the credentials
          ansible.builtin.import_role:
            name: credentials
        - name: Say how to go on
          ansible.builtin.import_role:
            name: welcome
      always:
        - name: Remove the installer's working folder
          ansible.builtin.file:
            path: "{{ preflight_folder.path }}"
            state: absent
          when: preflight_folder.path is defined
          changed_when: false
          check_mode: false
          tags: [quiet]
