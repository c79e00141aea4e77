---
- name: Install appliance-daemons
  ansible.builtin.copy:
    src: "{{ playbook_dir }}/../units/appliance-daemons"
    dest: /usr/local/sbin/appliance-daemons
    owner: root
    group: root
    mode: "0755"

- name: Install the supervisor programs
  ansible.builtin.copy:
    src: "{{ playbook_dir }}/../units/{{ item }}"
    dest: /etc/appliance/supervisor/{{ item }}
    owner: root
    group: root
    mode: "0644"
  loop: [hostd.conf, daemons.conf]
  register: units_programs

- name: Install the systemd units
  ansible.builtin.copy:
    src: "{{ playbook_dir }}/../units/{{ item }}"
    dest: /etc/systemd/system/{{ item }}
    owner: root
    group: root
    mode: "0644"
  loop: [appliance-hostd.service, appliance.service]
  register: units_services
  when: preflight_facts.systemd
