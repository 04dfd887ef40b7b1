"""What a cloud's machine does as it first boots."""
