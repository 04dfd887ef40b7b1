type: fleet
name: elastic
nodes: 0..3
blocks: auto
idle_duration: 30s
