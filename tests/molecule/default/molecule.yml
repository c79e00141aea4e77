---
# A blank lab host, installed over ssh through an account with sudo, and hardened.
# tests/e2e/test_molecule.py runs this; so does, from the top of the checkout:
#   MOLECULE_GLOB='tests/molecule/*/molecule.yml' molecule test
prerun: false
ansible:
  cfg:
    defaults:
      interpreter_python: /usr/bin/python3
      callback_result_format: yaml
    ssh_connection:
      pipelining: true
  executor:
    backend: ansible-playbook
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_SCENARIO_DIRECTORY}/hosts.yml
scenario:
  test_sequence: [create, converge, idempotence, side_effect, verify, destroy]
