type: fleet
name: lab
placement: cluster
blocks: auto
runtime: docker
price: 2.50
env:
  HTTPS_PROXY: http://proxy.lab.example:3128
ssh_config:
  user: ubuntu
  identity_file: ~/.ssh/id_ed25519
  network: 10.0.0.0/24
  proxy_jump:
    hostname: bastion.lab.example
    user: jump
    identity_file: ~/.ssh/bastion
  hosts:
    - 10.0.0.11
    - hostname: 10.0.0.12
      port: 2222
      blocks: 4
