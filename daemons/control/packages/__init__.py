"""Package registries: rules, logins, and what the package proxy is told."""
