"""Git's protocol, the inspection of a push, and the authorship label."""
