"""Envoy: finding its program, and writing its configuration."""
