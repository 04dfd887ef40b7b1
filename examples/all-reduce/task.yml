# Two nodes of PyTorch on CPUs. It needs a fleet with `placement: cluster` and PyTorch.
type: task
name: all-reduce
nodes: 2
files: [all_reduce.py]
env:
  STEPS: 10
commands:
  - >-
    torchrun --nnodes "$SKERRY_NODES_NUM" --node-rank "$SKERRY_NODE_RANK" --nproc-per-node 1
    --master-addr "$SKERRY_MASTER_NODE_IP" --master-port 29500 all_reduce.py
retry:
  on_events: [interruption]
  backoff: 1s
