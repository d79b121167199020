# SPDX-License-Identifier: MIT
"""Whether a planner hands out the state's own tensors and values, as PyTorch's defaults do.

Any other may make each on request, or use one scratch tensor for all.
"""

from torch.distributed.checkpoint import DefaultLoadPlanner, DefaultSavePlanner


def _inherits(planner: object, default: type, *methods: str) -> bool:
    return all(
        getattr(getattr(planner, name, None), "__func__", None) is getattr(default, name)
        for name in methods
    )


def saves_in_place(planner: object) -> bool:
    return _inherits(
        planner, DefaultSavePlanner, "resolve_data", "lookup_object", "transform_object"
    )


def loads_in_place(planner: object) -> bool:
    methods = "resolve_tensor", "lookup_tensor", "transform_tensor", "commit_tensor"
    return _inherits(planner, DefaultLoadPlanner, *methods)
