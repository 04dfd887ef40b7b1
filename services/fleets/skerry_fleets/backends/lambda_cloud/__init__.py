"""The `lambda` backend, on Lambda Cloud."""
