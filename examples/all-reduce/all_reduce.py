"""Each process adds its rank, plus one, to a sum that all of them get."""

import os
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for step in range(int(os.environ["STEPS"])):
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total)
    print(f"Attempt {os.environ['SKERRY_ATTEMPT']}, step {step}: the sum is {total.item()}")
    time.sleep(0.1)
dist.destroy_process_group()
