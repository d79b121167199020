# SPDX-License-Identifier: MIT
"""Usage: worker.py KIND. Each line has a verb and a number of MiB, and is answered by one line."""

import ctypes as c
import os
import sys

MIB = 1 << 20


class Pool:
    """A program that links cumoor."""

    def __init__(self):
        self.lib = c.CDLL(os.environ["CUMOOR_LIBRARY"])
        self.lib.cumoor_error.restype = c.c_char_p
        self.dev, self.pinned, self.blocks = c.c_void_p(), c.c_void_p(), []
        assert not self.lib.cumoor_device_get(0, c.byref(self.dev)), self.lib.cumoor_error()

    def answer(self, err):
        return f"no {self.lib.cumoor_error().decode()}" if err else "ok"

    def take(self, size):
        block = c.c_void_p()
        err = self.lib.cumoor_alloc(self.dev, c.c_size_t(size), None, c.byref(block))
        self.blocks += [] if err else [block]
        return self.answer(err)

    def pin(self, size):
        return self.answer(self.lib.cumoor_pinned_alloc(0, c.c_size_t(size), c.byref(self.pinned)))

    def unpin(self, _):
        return self.answer(self.lib.cumoor_pinned_free(self.pinned))

    def upload(self, size):
        err = self.lib.cumoor_copy(self.dev, self.blocks[-1], bytes(size), c.c_size_t(size), None)
        return self.answer(err or self.lib.cumoor_sync(self.dev, None))

    def idle(self, _):
        return self.answer(self.lib.cumoor_free(self.dev, self.blocks.pop(), None))

    def drop(self, _):
        self.idle(0)
        return self.answer(self.lib.cumoor_trim(self.dev, c.c_uint64(0)))

    def limit(self, size):
        return self.answer(self.lib.cumoor_limit_set(self.dev, c.c_uint64(size)))

    def suspend(self, _):
        return self.answer(self.lib.cumoor_suspend(self.dev, None, 0))

    def resume(self, _):
        return self.answer(self.lib.cumoor_resume(self.dev, None, c.c_uint64(0)))

    def recall(self, _):
        moved = c.c_uint64()
        err = self.lib.cumoor_overflow_recall(self.dev, c.byref(moved))
        return self.answer(err) if err else str(moved.value // MIB)

    def close(self, _):
        """Descriptors that it did not open, whose numbers then go to other files."""
        for fd in map(int, os.listdir("/proc/self/fd")):
            if os.path.exists(link := f"/proc/self/fd/{fd}") and "ledger" in os.readlink(link):
                os.dup2(1, fd)
        return "ok"

    def churn(self, size):
        """Until it is killed."""
        print("ok", flush=True)
        while True:
            if self.take(size) == "ok":
                self.drop(0)


class Driver:
    """A program that knows nothing of cumoor."""

    def __init__(self):
        self.cuda, self.blocks, context = c.CDLL("libcuda.so.1"), [], c.c_void_p()
        assert not self.cuda.cuInit(0)
        assert not self.cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0)
        assert not self.cuda.cuCtxSetCurrent(context)

    def answer(self, result):
        assert result in (0, 2), result
        return "no" if result else "ok"

    def take(self, size):
        block = c.c_void_p()
        result = self.cuda.cuMemAlloc_v2(c.byref(block), c.c_size_t(size))
        self.blocks += [] if result else [block]
        return self.answer(result)

    def pin(self, size):
        return self.answer(self.cuda.cuMemHostAlloc(c.byref(c.c_void_p()), c.c_size_t(size), 0))

    def drop(self, _):
        return self.answer(self.cuda.cuMemFree_v2(self.blocks.pop()))

    def info(self, _):
        free, total = c.c_size_t(), c.c_size_t()
        assert not self.cuda.cuMemGetInfo_v2(c.byref(free), c.byref(total))
        return f"{free.value // MIB} {total.value // MIB}"


class Nvml:
    """It never starts CUDA."""

    def info(self, _):
        nvml, card, figures = c.CDLL("libnvidia-ml.so.1"), c.c_void_p(), (c.c_uint64 * 3)()
        assert not nvml.nvmlInit_v2()
        assert not nvml.nvmlDeviceGetHandleByIndex_v2(1, c.byref(card))  # the stand-in's card 0
        assert not nvml.nvmlDeviceGetMemoryInfo(card, figures)
        return f"{figures[1] // MIB} {figures[0] // MIB}"


class Torch:
    def __init__(self):
        import torch

        self.torch, self.tensors = torch, []

    def take(self, size):
        try:
            self.tensors.append(self.torch.ones(size, dtype=self.torch.uint8, device="cuda"))
        except self.torch.OutOfMemoryError as error:
            return "no " + " ".join(str(error).split())
        self.torch.cuda.synchronize()
        return "ok"

    def upload(self, size):
        self.tensors[-1][:size].copy_(self.torch.zeros(size, dtype=self.torch.uint8))
        return "ok"


def fork(_):
    """Leave a child that only holds what it has inherited, as a DataLoader's worker does."""
    if not os.fork():
        os.read(0, 1)
        os._exit(0)
    return "ok"


def complain(_):
    c.CDLL(None).write(2, bytes(256), 256)
    return "ok"


kind = {"pool": Pool, "driver": Driver, "nvml": Nvml, "torch": Torch}[sys.argv[1]]()
verbs = {"fork": fork, "complain": complain, "abort": lambda _: os.abort()}
for line in sys.stdin:
    verb, mib = line.split()
    print((verbs.get(verb) or getattr(kind, verb))(int(mib) * MIB), flush=True)
