# The lab's inventory. It uses only settings that a real operator has: the product has no test mode.
domain: appliance.test

organisations:
  - name: acme
    members:
      - {email: dev@acme.test, role: member}
      - {email: admin@acme.test, role: admin}
      - {email: auditor@acme.test, role: auditor}
  - name: globex
    members:
      - {email: dev@globex.test, role: member}

network:
  resolvers: [10.77.0.1]
  extra_cas: [/usr/local/share/ca-certificates/lab-ca.crt]
  private_destinations: [10.77.0.0/24]

mirrors:
  conda: https://conda.lab.test/conda-forge

storage:
  pool_size: 12G

workspaces:
  memory: 1G
  cpus: 2
  processes: 1024
  disk: 2G
