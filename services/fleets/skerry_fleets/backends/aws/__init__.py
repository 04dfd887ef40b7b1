"""The `aws` backend, on EC2."""
