"""Users, projects, tokens, keys and the audit trail."""
