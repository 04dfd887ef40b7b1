# Rents from the backends in the server's config.yml as runs need it. See docs/clouds.md.
type: fleet
name: cloud
nodes: 0..2
resources: {gpu: 1..8}
spot_policy: auto
max_price: 5
idle_duration: 10m
