type: task
name: rented
resources:
  gpu: 1
commands:
  - nvidia-smi
