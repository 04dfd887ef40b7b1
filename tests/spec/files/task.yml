type: task
name: finetune-qwen
# Two nodes, each with eight GPUs.
nodes: 2
python: 3.12
nvcc: true
env:
  - HF_TOKEN
  - WANDB_API_KEY=${{ secrets.wandb-key }}
  - LEARNING_RATE=1.10e-4
  - NOTE=données d'été
repos:
  - https://github.com/example/trainer.git:trainer
files:
  - configs/qwen.yaml
commands:
  - uv pip install -r trainer/requirements.txt
  - echo "rank: $DSTACK_NODE_RANK"
  - |
    torchrun --nnodes=$DSTACK_NODES_NUM --node-rank=$DSTACK_NODE_RANK \
      trainer/train.py --config configs/qwen.yaml ${{ run.args }}
ports:
  - 6006
startup_order: workers-first
stop_criteria: master-done
volumes:
  - /mnt/cache:/root/.cache
resources:
  gpu: H100,H200:80GB..:8
  shm_size: 32GB
  disk: 500GB..
spot_policy: auto
max_price: 32.50
max_cost: 900
max_duration: 2d
retry:
  on_events: [no-capacity, interruption]
  duration: 6h
utilization_policy:
  min_gpu_utilization: 10
  time_window: 30m
