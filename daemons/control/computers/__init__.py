"""Members' own computers: enrolling them, admitting them, and what they report."""
