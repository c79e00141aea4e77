---
hosts: [ops@lab-host]
organisations:
  - name: acme
    policy:
      egress:
        mode: deny
    allow: [allowed.test]
    members:
      - email: admin@acme.test
        role: admin
    credentials:
      anthropic:
        file: anthropic.key
network:
  extra_cas: [lab-ca.crt]
mirrors:
  conda: https://conda.lab.test/conda-forge
storage:
  pool_size: 4G
workspaces:
  memory: 1G
  disk: 1G
harden: true
