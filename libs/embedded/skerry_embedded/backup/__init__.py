"""Backing a home up into one file, and restoring that file into an empty home."""
