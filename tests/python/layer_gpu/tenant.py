# SPDX-License-Identifier: MIT
"""A PyTorch job that takes and frees memory as it is told; see tenants.py. Sizes are in MiB."""

import sys

import torch

kept = torch.arange(1 << 20, device="cuda")
tensor = None
for line in sys.stdin:
    command, *size = line.split()
    try:
        if command == "pool":
            tensor = torch.empty(int(size[0]) << 20, dtype=torch.uint8, device="cuda")
        elif command == "fill":
            tensor.fill_(1)
        elif command == "free":
            tensor = None
        elif command == "wait":
            assert torch.equal(kept.cpu(), torch.arange(1 << 20))
        print(0, flush=True)
    except torch.OutOfMemoryError as error:
        print(2, " ".join(str(error).split()), flush=True)
