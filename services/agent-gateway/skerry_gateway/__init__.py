"""The agent-gateway service: connections to hosts, users, projects and tokens."""
