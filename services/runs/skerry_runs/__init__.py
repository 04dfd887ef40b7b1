"""The runs service: runs, jobs, attempts and their logs."""
