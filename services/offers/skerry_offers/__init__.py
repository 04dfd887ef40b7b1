"""The offers service: price catalogs, matching, and marks on offers that just failed."""
