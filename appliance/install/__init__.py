"""`appliance install`: reads the inventory where the operator sits, then applies the roles to each host."""
