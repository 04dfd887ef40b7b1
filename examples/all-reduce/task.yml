# Two nodes of PyTorch on CPUs. It needs a fleet with `placement: cluster` and PyTorch.
type: task
name: all-reduce
nodes: 2
files: [all_reduce.py]
env:
  STEPS: 10
commands:
  # Left alone, gloo listens where the host's name resolves, which is often loopback.
  - address=$(echo "$SKERRY_NODES_IPS" | sed -n "$((SKERRY_NODE_RANK + 1))p")
  - export GLOO_SOCKET_IFNAME=$(ip -o address show to "$address" | cut -d ' ' -f 2)
  - >-
    torchrun --nnodes "$SKERRY_NODES_NUM" --node-rank "$SKERRY_NODE_RANK" --nproc-per-node 1
    --master-addr "$SKERRY_MASTER_NODE_IP" --master-port 29500 all_reduce.py
retry:
  on_events: [interruption]
  backoff: 1s
