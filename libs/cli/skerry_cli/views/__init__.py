"""Turns the API's messages into lines for people. Nothing here does any I/O."""
