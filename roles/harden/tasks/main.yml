---
- name: Harden the host
  ansible.builtin.import_tasks: apply.yml
  when: appliance.settings.harden

- name: Undo hardening that the inventory no longer asks for
  ansible.builtin.command:
    cmd: /opt/appliance/libexec/harden undo
    removes: /opt/appliance/libexec/harden
  when: not appliance.settings.harden
  tags: [quiet]
