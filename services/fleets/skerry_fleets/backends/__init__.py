"""Sources of machines to rent."""
