---
- name: Start the daemons at boot
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    enabled: true
    daemon_reload: "{{ item == 'appliance-hostd.service' and not ansible_check_mode }}"
  loop: [appliance-hostd.service, appliance.service]
  when: preflight_facts.systemd and not (ansible_check_mode and units_services is changed)

# Asked of the running daemons and not of this run's changes, so that an interrupted run loses no restart.
- name: See whether the daemons run what is installed
  ansible.builtin.command: /usr/local/sbin/appliance-daemons is-current
  register: daemons_current
  changed_when: false
  failed_when: false
  check_mode: false
  tags: [quiet]

- name: Start the daemons on what is installed
  ansible.builtin.command: "{{ 'true' if ansible_check_mode else '/usr/local/sbin/appliance-daemons restart' }}"
  when: >-
    daemons_current.rc != 0
    or (ansible_check_mode and (config_result is changed or units_programs is changed or units_services is changed))
  changed_when: true
  check_mode: false

- name: Wait until the appliance is healthy
  ansible.builtin.shell: |
    deadline=$(($(date +%s) + 120))
    until status=$(timeout 20 {{ appliance_cli }} status 2>&1); do
      if [ "$(date +%s)" -ge "$deadline" ]; then
        printf '%s\n' "$status" "The daemons' logs are in /var/log/appliance." >&2
        exit 1
      fi
      sleep 0.3
    done
  changed_when: false

- name: Say how to start the daemons at boot
  ansible.builtin.debug:
    msg:
      - systemd does not run here. Have your init run `appliance-daemons start` at boot and `halt` at shutdown.
  when: not preflight_facts.systemd
