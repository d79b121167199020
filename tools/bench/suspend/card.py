# SPDX-License-Identifier: MIT
"""The first card, through the driver alone."""

import ctypes
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p

MIB, GIB = 1 << 20, 1 << 30


class Card:
    def __init__(self) -> None:
        self.driver, self.context = ctypes.CDLL("libcuda.so.1"), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", byref(self.context), 0)

    def call(self, name: str, *arguments: object) -> None:
        """On any thread."""
        if self.context:
            self.driver.cuCtxSetCurrent(self.context)
        if result := getattr(self.driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with error {result}")

    def available(self) -> int:
        available, total = c_size_t(), c_size_t()
        self.call("cuMemGetInfo_v2", byref(available), byref(total))
        return available.value

    def alloc(self, size: int) -> int:
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(size))
        return address.value

    def free(self, address: int) -> None:
        self.call("cuMemFree_v2", c_uint64(address))

    def fill(self, address: int, size: int, byte: int) -> None:
        self.call("cuMemsetD8_v2", c_uint64(address), c_uint(byte), c_size_t(size))
        self.call("cuStreamSynchronize", None)

    def read(self, address: int, size: int) -> bytes:
        content = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", content, c_uint64(address), c_size_t(size))
        return content.raw
