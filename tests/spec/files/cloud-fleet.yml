type: fleet
name: burst
nodes:
  min: 0
  target: 1
  max: 8
backends: [aws, gcp]
regions: [us-east-1, us-central1]
spot_policy: spot
max_price: 12
idle_duration: 20m
retry: true
tags:
  team: research
  cost-centre: 010
resources:
  gpu: A100:40GB..80GB:1..8
  disk: 200GB
