# SPDX-License-Identifier: MIT
"""An ordinary Python program.

For each line "CASE NUMBER" on its input, it prints how many seconds one such operation takes.
"""

import functools
import os
import sys
import time
from collections.abc import Callable


def tensor_cpu(size: int) -> Callable[[], object]:
    import torch

    tensor = torch.ones(size, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    return lambda: tensor.cpu()


def device_put(size: int) -> Callable[[], object]:
    # Otherwise the first of the processes that are compared takes most of the card.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import numpy

    array, gpu = numpy.ones(size, numpy.uint8), jax.devices("gpu")[0]
    return lambda: jax.device_put(array, gpu).block_until_ready()


def start(_: int) -> Callable[[], object]:
    return lambda: os.waitpid(os.posix_spawn("/bin/true", ["true"], os.environb), 0)


@functools.cache
def prepare(case: str, number: int) -> Callable[[], object]:
    return {"cpu": tensor_cpu, "put": device_put, "start": start}[case](number)


def main() -> None:
    for line in sys.stdin:
        case, number = line.split()
        operation = prepare(case, int(number))
        begun = time.perf_counter()
        result = operation()
        seconds = time.perf_counter() - begun
        del result  # freeing it is not timed, nor left for the next process's turn
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
