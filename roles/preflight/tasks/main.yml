---
# Raw, since nothing is known of the host yet: it may have no Python.
- name: Reach the host
  ansible.builtin.raw: >-
    echo "user=$(id -u)"; sudo -n true 2>/dev/null && echo sudo=yes;
    /usr/bin/python3 -c 'import sys; print("python=%d.%d" % sys.version_info[:2])' 2>/dev/null; true
  register: preflight_login
  changed_when: false
  check_mode: false

- name: Note how to become root
  ansible.builtin.set_fact:
    ansible_become: "{{ 'user=0' not in preflight_login.stdout_lines }}"
    preflight_python: "{{ preflight_login.stdout | regex_findall('python=([0-9.]+)') | first | default('') }}"
  tags: [quiet]

- name: Check for root and Python
  ansible.builtin.fail:
    msg: "{{ preflight_lacking }}"
  when: preflight_lacking | length > 0
  vars:
    preflight_lacking: >-
      {{ ([preflight_no_root] if ansible_become and 'sudo=yes' not in preflight_login.stdout_lines else [])
         + ([preflight_old_python] if preflight_python and preflight_python is version('3.11', '<') else [])
         + ([preflight_no_python] if not preflight_python and ansible_check_mode else []) }}
    preflight_no_root: This account cannot become root. Log in as root, or allow it sudo with no password.
    preflight_old_python: Python {{ preflight_python }} is too old. Use Debian 12, Ubuntu 24.04 or later.
    preflight_no_python: There is no Python to look at this host with. Run `apt-get install python3` on it.

- name: Install Python, which the checks run on
  ansible.builtin.raw: >-
    sh -c 'apt-get update -qq && DEBIAN_FRONTEND=noninteractive
    apt-get install -qq -o DPkg::Lock::Timeout=300 --no-install-recommends python3 > /dev/null'
  when: not preflight_python
  changed_when: true

- name: Make the installer's working folder
  ansible.builtin.tempfile:
    state: directory
    prefix: appliance-steps-
  register: preflight_folder
  changed_when: false
  check_mode: false
  tags: [quiet]

- name: Send the installer's steps
  ansible.builtin.copy:
    src: "{{ appliance.steps }}"
    dest: "{{ preflight_folder.path }}/steps.pyz"
    mode: "0600"
  changed_when: false
  check_mode: false
  tags: [quiet]

- name: Check the prerequisites
  ansible.builtin.command: "{{ appliance_step }} preflight"
  register: preflight_result
  changed_when: false
  check_mode: false

- name: Note what was found
  ansible.builtin.set_fact:
    preflight_facts: "{{ (preflight_result.stdout | from_json).facts }}"
  tags: [quiet]
