type: task
name: rented
resources:
  gpu: 1
commands:
  - echo "This job has GPU $CUDA_VISIBLE_DEVICES"
