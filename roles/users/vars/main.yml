---
users_names:
  - appliance-control
  - appliance-audit
  - appliance-dns
  - appliance-egress
  - appliance-git
  - appliance-model
  - appliance-frontdoor
  - appliance-attach
