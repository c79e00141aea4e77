---
- name: Write the inbound rules
  ansible.builtin.template:
    src: inbound.j2
    dest: /etc/appliance/inbound.{{ item }}
    owner: root
    group: root
    mode: "0644"
  loop: [iptables, ip6tables]

- name: Install the hardening script
  ansible.builtin.copy:
    src: harden
    dest: /opt/appliance/libexec/harden
    owner: root
    group: root
    mode: "0755"

- name: Compare the live inbound rules
  ansible.builtin.command: /opt/appliance/libexec/harden is-applied
  register: harden_live
  changed_when: false
  failed_when: false
  check_mode: false
  tags: [quiet]

- name: Deny inbound traffic other than ssh and the front door's
  ansible.builtin.command: "{{ 'true' if ansible_check_mode else '/opt/appliance/libexec/harden firewall' }}"
  when: harden_live.rc != 0
  changed_when: true
  check_mode: false

- name: Install the unit that does so at boot
  ansible.builtin.copy:
    src: "{{ playbook_dir }}/../units/appliance-inbound.service"
    dest: /etc/systemd/system/
    owner: root
    group: root
    mode: "0644"
  register: harden_unit
  when: preflight_facts.systemd

- name: Enable that unit
  ansible.builtin.systemd_service:
    name: appliance-inbound.service
    enabled: true
  when: preflight_facts.systemd and not (ansible_check_mode and harden_unit is changed)
  tags: [quiet]

- name: Let sshd take keys only
  ansible.builtin.copy:
    src: sshd.conf
    dest: /etc/ssh/sshd_config.d/00-appliance.conf
    owner: root
    group: root
    mode: "0644"
    validate: /usr/sbin/sshd -t -f %s

# Every time, so that a run interrupted just before this step is made good by the next. Sessions stay open.
- name: Have sshd read its configuration
  ansible.builtin.command: /opt/appliance/libexec/harden reload-sshd
  changed_when: false
  tags: [quiet]

- name: Confirm that sshd refuses passwords
  ansible.builtin.command: /usr/sbin/sshd -T
  register: harden_sshd
  changed_when: false
  tags: [quiet]

- name: Stop if an earlier line overrides ours
  ansible.builtin.fail:
    msg: sshd still takes passwords. In /etc/ssh/sshd_config, move the Include line to the top.
  when:
    - not ansible_check_mode
    - "['passwordauthentication no', 'kbdinteractiveauthentication no'] is not subset(harden_sshd.stdout_lines)"

- name: Turn on daily security updates
  ansible.builtin.copy:
    src: updates.conf
    dest: /etc/apt/apt.conf.d/52appliance-updates
    owner: root
    group: root
    mode: "0644"
