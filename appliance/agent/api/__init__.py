"""The Runtime API, served on a user's computer and by the appliance."""
