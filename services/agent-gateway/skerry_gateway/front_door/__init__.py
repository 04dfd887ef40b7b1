"""The SSH server through which a project's members reach its running jobs."""
