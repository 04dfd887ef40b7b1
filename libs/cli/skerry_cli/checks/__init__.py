"""What `skerry doctor` looks at."""
