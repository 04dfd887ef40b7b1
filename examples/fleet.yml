# Your own hosts. Put their addresses here, then:
#   skerry apply -f examples/fleet.yml
type: fleet
name: gpus
blocks: auto # One share for each GPU, so that jobs can share a host.
price: 2.50 # USD an hour for each host, for the runs' costs.
ssh_config:
  user: ubuntu
  identity_file: ~/.ssh/id_ed25519
  hosts:
    - gpu-1.example.com
    - gpu-2.example.com
