---
- name: Make the program's folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    owner: root
    group: root
    mode: "0755"
  loop:
    - /opt/appliance
    - /opt/appliance/releases
    - /opt/appliance/libexec
    - /opt/appliance/assets
    - /opt/appliance/tools
    - /opt/appliance/tools/bin
    - /opt/appliance/tools/ssh
    - /opt/appliance/tools/ssh/lib
    - /etc/appliance
    - /etc/appliance/supervisor
    - /var/lib/appliance

- name: Make the credential store and the other private folders
  ansible.builtin.file:
    path: "{{ item.path }}"
    state: directory
    owner: "{{ item.owner | default('root') }}"
    group: "{{ item.group | default(item.owner) | default('root') }}"
    mode: "{{ item.mode | default('0700') }}"
  loop:
    - path: /var/lib/appliance/credentials
    - path: /var/lib/appliance/keys
    - path: /var/lib/appliance/images
    - path: /var/lib/appliance/checkpoints
      group: appliance-audit
      mode: "0750"
    - path: /var/lib/appliance/audit
      owner: appliance-audit
    - path: /var/lib/appliance/index
      owner: appliance-audit
    - path: /var/lib/appliance/chat
      owner: appliance-chat
    - path: /var/lib/appliance/control
      owner: appliance-control
    - path: /var/lib/appliance/git
      owner: appliance-git
    - path: /var/lib/appliance/model
      owner: appliance-model
    - path: /var/lib/appliance/packages
      owner: appliance-packages
    - path: /var/lib/appliance/acme
      owner: appliance-acme
    - path: /var/log/appliance
      mode: "0750"

# Once a filesystem is mounted there, its mode is hostd's business.
- name: Make the pool's mount point
  ansible.builtin.command:
    cmd: install -d -m 0700 /var/lib/appliance/pool
    creates: /var/lib/appliance/pool
  tags: [quiet]
