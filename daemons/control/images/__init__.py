"""Images, dev containers, templates and dotfiles. Whatever is untrusted runs in a workspace, never here."""
