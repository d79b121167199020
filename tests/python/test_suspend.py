# SPDX-License-Identifier: MIT
"""cumoor.suspend() and cumoor.resume(). Each framework's own tests use them too."""

import errno
import math
import random
import signal
import threading

import cumoor
import pytest
from cumoor import _abi, _device
from package import MIB, new_stream, python, write_raw

SIZE = 64 * MIB
CONTENT = random.Random(1).randbytes(MIB) * (SIZE // MIB)
limit_set = _abi._checked("limit_set", _abi._handle, _abi.c_uint64)


def away():
    stats = cumoor.stats()
    return stats["suspended_bytes"], stats["suspended_host_bytes"]


@pytest.fixture
def weights(tmp_path):
    write_raw(tmp_path / "model", {"w": ("U8", [SIZE], CONTENT)})
    cumoor.trim()
    with cumoor.tag("weights"):
        array = cumoor.load(tmp_path / "model")["w"]
    yield array
    cumoor.resume()


@pytest.fixture
def make_room(weights):
    """The weights are suspended, and the limit is too low for them until this is called."""
    device, whole = _device.Device(0).handle, cumoor.stats()["limit_bytes"]
    cumoor.suspend("weights")
    limit_set(device, SIZE // 2)
    yield lambda: limit_set(device, whole)
    limit_set(device, whole)


@pytest.mark.parametrize("chosen", [{}, {"tag": "weights"}, {"device": 0}])
def test_contents_leave_and_come_back(weights, chosen):
    held = cumoor.stats()["reserved_bytes"]
    for _ in range(2):
        cumoor.suspend(**chosen)
    assert min(away()) >= SIZE and cumoor.stats()["reserved_bytes"] <= held - SIZE
    with pytest.raises(cumoor.Error, match="suspended"):
        weights.tobytes()
    for _ in range(2):
        cumoor.resume(**chosen)
    assert away() == (0, 0) and weights.tobytes() == CONTENT


def test_one_tag_is_kept_and_another_discarded(weights):
    device, stream = _device.Device(0).handle, new_stream()
    with cumoor.tag("cache"):
        cache = _abi.made(_abi.alloc, device, SIZE, stream)
    cumoor.suspend("weights")
    cumoor.suspend("cache", discard=True)
    assert away() == (2 * SIZE, SIZE)
    cumoor.resume("weights")
    assert away() == (SIZE, 0) and weights.tobytes() == CONTENT
    _abi.free(device, cache, stream)


def test_a_resume_without_room_can_be_repeated_or_wait(weights, make_room):
    for wait in 0, 0.01:
        with pytest.raises(cumoor.OutOfMemoryError):
            cumoor.resume(wait=wait)
    assert away() == (SIZE, SIZE)
    threading.Timer(0.3, make_room).start()
    cumoor.resume(wait=math.inf)
    assert weights.tobytes() == CONTENT


def test_ctrl_c_ends_the_wait(make_room):
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        cumoor.resume(wait=math.inf)
    assert away() == (SIZE, SIZE)


@pytest.mark.parametrize("call", [cumoor.suspend, cumoor.resume])
def test_mistakes_are_named(weights, call):
    with pytest.raises(cumoor.Error, match="wieghts") as unknown:
        call("wieghts")
    assert unknown.value.errno == errno.ENOENT and not isinstance(unknown.value, OSError)
    with pytest.raises(TypeError, match="a tag is a str, not tuple"):
        call(("weights",))
    with pytest.raises(ValueError, match="NUL"):
        call("weights\0")
    with pytest.raises(cumoor.Error, match="no device 99"):
        call(device=99)
    assert away() == (0, 0)


@pytest.mark.parametrize("wait", [-1, math.nan])
def test_a_wait_is_a_time(wait):
    with pytest.raises(ValueError, match="the time to wait cannot be"):
        cumoor.resume(wait=wait)


def test_every_device_in_use_is_meant():
    script = """
        import cumoor
        from cumoor import _abi, _device
        cumoor.suspend()
        _abi.made(_abi.alloc, _device.Device(1).handle, 64 << 20, None)
        for call in cumoor.suspend, cumoor.resume:
            call()
            print(cumoor.stats(1)["suspended_bytes"] >> 20)
    """
    assert python(script, CUMOOR_DEVICES="0,0").stdout == "64\n0\n"
