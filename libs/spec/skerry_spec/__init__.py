"""Configuration files to spec messages, and their validation."""
