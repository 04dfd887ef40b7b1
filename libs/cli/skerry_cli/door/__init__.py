"""Reaching a running job with OpenSSH, through the gateway's front door."""
