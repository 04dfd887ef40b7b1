"""The fleets service: fleets, instances, allocations and placement."""
