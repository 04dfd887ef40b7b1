"""What the gateway does only when it is one of several replicas."""
