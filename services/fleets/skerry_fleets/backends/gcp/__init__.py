"""The `gcp` backend, on Compute Engine."""
