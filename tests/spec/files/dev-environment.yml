type: dev-environment
name: notebook
python: "3.11"
ide: vscode
init:
  - uv pip install jupyterlab
ports:
  - 8888
  - "*:6006"
repos:
  - .
inactivity_duration: 2h
fleets: [lab]
resources:
  cpu: x86:8..
  memory: 32GB..
  gpu:
    vendor: nvidia
    name: [L4, A10G]
    compute_capability: 8.0
