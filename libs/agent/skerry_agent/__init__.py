"""The shim and the runner: all of Skerry that runs on a host."""
