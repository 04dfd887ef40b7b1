# A container on one GPU of a fleet.
type: task
name: gpu
image: nvidia/cuda:12.8.1-base-ubuntu24.04
commands:
  - nvidia-smi
resources:
  gpu: nvidia:1
