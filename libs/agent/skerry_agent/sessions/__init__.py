"""Shells, SFTP and forwards into a running attempt."""
