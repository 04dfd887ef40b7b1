"""Skerry's Python client and generated gRPC stubs."""
