# SPDX-License-Identifier: MIT
"""cumoor as the storage of torch.distributed.checkpoint."""

from cumoor.torch.distributed.reader import CheckpointReader
from cumoor.torch.distributed.stager import CheckpointStager
from cumoor.torch.distributed.writer import CheckpointWriter

__all__ = ["CheckpointReader", "CheckpointStager", "CheckpointWriter"]
