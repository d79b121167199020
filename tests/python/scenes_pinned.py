# SPDX-License-Identifier: MIT
"""PyTorch's pinned memory."""

import pytest
import torch
from props import KIB, SIZE, holds, painted, pool_used, stall
from scenes import setup
from torch import cuda


@setup(CUMOOR_PINNED_LIMIT="8M")
def scene_pinned_memory_waits_for_its_copy():
    source = torch.ones(SIZE, dtype=torch.uint8).pin_memory()
    assert source.is_pinned() and not torch.ones(1).is_pinned() and pool_used(None) == SIZE
    stall()
    result = source[KIB:].to("cuda", non_blocking=True)
    del source
    kept = [torch.zeros(SIZE, dtype=torch.uint8, pin_memory=True) for _ in range(2)]
    assert holds(result, 1)
    with pytest.raises(torch.OutOfMemoryError, match="CUMOOR_PINNED_LIMIT"):
        torch.empty(1, pin_memory=True)
    stats = cuda.host_memory_stats()
    assert stats["active_bytes.current"] == stats["allocated_bytes.current"] == 2 * SIZE
    kept.clear()
    torch._C._host_emptyCache()
    cuda.reset_peak_host_memory_stats()
    assert cuda.host_memory_stats()["allocated_bytes.peak"] == 0


def scene_dataloader_workers_and_pinning():
    garbage = [painted(1), torch.ones(5).pin_memory()]
    loader = torch.utils.data.DataLoader(
        torch.arange(64).reshape(16, 4).pin_memory(),
        batch_size=2,
        num_workers=2,
        pin_memory=True,
        worker_init_fn=lambda _: garbage.clear(),
    )
    batches = [batch.cuda(non_blocking=True) for batch in loader if batch.is_pinned()]
    assert torch.cat([batch.cpu() for batch in batches]).flatten().tolist() == list(range(64))
    assert holds(garbage[0], 1)
