"""Getting requests to services' replicas, by way of Envoy."""
