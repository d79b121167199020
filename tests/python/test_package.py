# SPDX-License-Identifier: MIT
"""The package without a framework: its view of the header, devices, and DLPack arrays."""

import copy
import ctypes
import errno
import gc
import os
import pickle
import shutil
import signal
import subprocess
import threading
import time
import zlib

import cumoor
import numpy as np
import pytest
from conftest import BUILD, ROOT
from cumoor import _abi, _device, _model, _support
from package import MIB, ON_GPU, needs_gpu, python, queue, used, write_hollow, write_raw
from safetensors.numpy import save_file

STRUCTS = {
    "cumoor_system_info": _abi.SystemInfo,
    "cumoor_device_info": _abi.DeviceInfo,
    "cumoor_stats": _abi.Stats,
    "cumoor_allowance": _abi.Allowance,
    "cumoor_buffer_info": _abi.BufferInfo,
    "cumoor_access": _abi.Access,
    "cumoor_segment": _abi.Segment,
    "cumoor_tensor": _abi.Tensor,
    "cumoor_part": _abi.Part,
    "cumoor_slice": _abi.Slice,
    "cumoor_save_options": _abi.SaveOptions,
    "dl_tensor": _support.DLTensor,
}
TYPES = "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 c8"


@pytest.fixture(autouse=True)
def arrays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).random((3, 5, 7)) * 100
    saved = {kind: values.astype(kind) for kind in TYPES.split()}
    saved |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3)), "große": np.arange(MIB)}
    save_file(saved, "m")
    gc.collect()
    return saved


def on_host(array):
    return np.from_dlpack(array, device="cpu")


def test_the_structs_and_constants_are_the_headers(tmp_path):
    facts = {"CUMOOR_POOL_EXACT": _abi.POOL_EXACT, "(size_t)CUMOOR_STREAM_ALL": _abi.ALL_STREAMS}
    facts |= {"CUMOOR_READ": _abi.READ, "CUMOOR_OVERWRITE": _abi.OVERWRITE}
    facts["(size_t)CUMOOR_STREAM_PER_THREAD"] = _abi.PER_THREAD_STREAM
    for name, struct in STRUCTS.items():
        if issubclass(struct, _abi.Growable):
            facts[f"(sizeof(struct {name}) >= {ctypes.sizeof(struct)})"] = 1
        else:
            facts[f"sizeof(struct {name})"] = ctypes.sizeof(struct)
        for member, _ in struct._fields_:
            facts[f"offsetof(struct {name}, {member})"] = getattr(struct, member).offset
            facts[f"sizeof(((struct {name} *)0)->{member})"] = getattr(struct, member).size
    lines = [f'_Static_assert({what} == {value}, "{what}");' for what, value in facts.items()]
    (tmp_path / "layout.c").write_text("\n".join(['#include "support.h"', *lines]))
    folders = [f"-I{cumoor.include_dir()}", f"-I{ROOT}/lib/python/native"]
    subprocess.run(["cc", "-fsyntax-only", *folders, "layout.c"], check=True)


def test_it_imports_no_framework_and_starts_nothing():
    script = """
        import sys, cumoor
        assert not {"torch", "cupy", "numba", "numpy"} & sys.modules.keys()
        assert "libcuda" not in open("/proc/self/maps").read()
        print(cumoor.__version__)
    """
    assert python(script).stdout.strip() == cumoor.__version__


def test_a_library_that_is_loaded_already_is_the_only_one(tmp_path):
    other = tmp_path / "libcumoor.so.0"
    other.write_bytes(cumoor.library_path().read_bytes())
    script = f"""
        import ctypes
        ctypes.CDLL("{other}")
        import cumoor
        cumoor.load("m")
        print(cumoor.library_path())
        assert "{(BUILD / "lib").resolve()}/libcumoor" not in open("/proc/self/maps").read()
    """
    assert python(script).stdout.strip() == str(other)


def test_the_package_has_the_version_of_its_library():
    assert cumoor.__version__ == cumoor._library.loaded_version


@pytest.mark.parametrize(
    "version, symptom", [("0.1.9", "is of release 0.1.9"), ("0.10.0", "lacks cumoor_size_parse()")]
)
def test_a_loaded_library_that_is_too_old_is_named(tmp_path, version, symptom):
    if not shutil.which("cc"):
        pytest.skip("this machine has no compiler")
    old = tmp_path / "old.so"
    source = f'char *cumoor_version() {{ return "{version}"; }} void cumoor_error() {{}}'
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcumoor.so.0", "-xc", "-", "-o", old]
    subprocess.run(command, input=source, text=True, check=True)
    message = python("import cumoor", status=1, LD_PRELOAD=old).stderr.splitlines()[-1]
    assert message.startswith("ImportError") and str(old) in message and symptom in message


def test_ordinals_find_their_logical_devices():
    script = """
        from cumoor import Error, _device
        _device.on_gpu = lambda: True
        print(_device.of_ordinal(2).index, _device.of_ordinal(0).index)
        _device.of_ordinal(1)
    """
    env = {"CUMOOR_PLATFORM": "host", "CUMOOR_HOST_DEVICES": 3, "CUMOOR_DEVICES": "2,2,0"}
    result = python(script, status=1, **env)
    assert result.stdout == "0 2\n"
    assert "CUDA device 1 is not among cumoor's, which are [0, 2]" in result.stderr


def test_a_framework_never_gets_the_host_platforms_memory():
    script = "from cumoor import _device; _device.of_ordinal(0)"
    assert "unset CUMOOR_PLATFORM" in python(script, status=1, CUMOOR_PLATFORM="host").stderr


def test_every_type_arrives(arrays):
    loaded = cumoor.load("m")
    assert loaded.keys() == arrays.keys()
    for name, expected in arrays.items():
        assert (loaded[name].shape, loaded[name].nbytes) == (expected.shape, expected.nbytes)
        assert loaded[name].tobytes() == expected.tobytes()
        np.testing.assert_array_equal(on_host(loaded[name]), expected, strict=True)


@pytest.mark.parametrize("before", [True, False])
def test_faulthandler_still_reports_a_bus_error(arrays, before):
    script = f"""
        import faulthandler, mmap, os, resource, cumoor
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if not {before}:
            cumoor.load("m")
        faulthandler.enable()
        cumoor.load("m")
        file = os.memfd_create("short")
        os.ftruncate(file, 1)
        mapped = mmap.mmap(file, 1)
        os.ftruncate(file, 0)
        mapped[0]
    """
    assert python(script, status=-signal.SIGBUS).stderr.count("Bus error") == 1


def test_only_the_named_tensors_load():
    before = used()
    loaded = cumoor.load("m", names=["f4", "f4"])
    assert list(loaded) == ["f4"] and used() - before == 512
    assert repr(loaded["f4"]) == "<cumoor.Array F32 [3, 5, 7] on device 0>"


def test_a_load_keeps_to_the_callers_per_thread_stream(monkeypatch):
    monkeypatch.setattr(_model, "FIRST_BATCH_BYTES", 1)
    device, stream, passed = _device.Device(0), _abi.PER_THREAD_STREAM, threading.Event()
    targets = [_model.Target(tensor) for tensor in _model.Model("m").tensors.values()]
    queue(stream, lambda: (time.sleep(0.3), passed.set()))
    _model.load_as_they_come(device, stream, targets)
    in_order = passed.is_set()
    for target in targets:
        _abi.free(device.handle, target.ptr, stream)
    _abi.sync(device.handle, stream)
    assert in_order


@pytest.mark.parametrize("version", [None, (0, 8), (1, 0), (2, 0)])
def test_memory_lasts_as_long_as_a_capsule(version):
    before = used()
    capsule = cumoor.load("m")["große"].__dlpack__(max_version=version, stream=-1)
    assert ("versioned" in repr(capsule)) == (version is not None and version[0] > 0)
    assert used() - before == 8 * MIB
    del capsule
    assert used() == before


@pytest.mark.parametrize("versioned", [False, True])
def test_pytorch_shares_the_memory_and_frees_it(versioned):
    torch = pytest.importorskip("torch")
    content = bytes(range(48))
    kinds = {
        "BF16": (16, "bfloat16"),
        "F8_E4M3": (8, "float8_e4m3fn"),
        "F4": (4, "float4_e2m1fn_x2"),
    }
    kinds |= {"F8_E5M2": (8, "float8_e5m2"), "F8_E8M0": (8, "float8_e8m0fnu")}
    write_raw("n", {kind: (kind, [2, 192 // bits], content) for kind, (bits, _) in kinds.items()})
    before = used()
    for kind, (_, name) in kinds.items():
        array = cumoor.load("n", names=[kind])[kind]
        tensor = torch.from_dlpack(array if versioned else array.__dlpack__())
        assert tensor.dtype == getattr(torch, name) and tensor.is_cuda == ON_GPU
        tensor.view(torch.uint8)[0, 0] = 99
        assert array.tobytes() == b"c" + content[1:]
        del array
        assert tensor.view(torch.uint8).flatten().tolist()[1:] == list(content[1:])
        assert used() > before
        del tensor
        assert used() == before


def test_a_copy_is_the_consumers_own(arrays):
    array = cumoor.load("m")["u1"]
    np.from_dlpack(array, device="cpu", copy=True)[:] = 0
    assert array.tobytes() == arrays["u1"].tobytes()


def test_what_dlpack_cannot_do_is_refused():
    array = cumoor.load("m")["u1"]
    with pytest.raises(BufferError, match="not \\(2, 7\\)"):
        array.__dlpack__(dl_device=(2, 7))
    with pytest.raises(TypeError, match="stream"):
        array.__dlpack__(stream="current")
    for duplicate in (pickle.dumps, copy.deepcopy):
        with pytest.raises(TypeError, match="device memory"):
            duplicate(array)


def test_a_deleter_leaves_an_exception_in_flight_alone():
    before = used()
    with pytest.raises(ZeroDivisionError):
        print(cumoor.load("m")["u1"].__dlpack__(), on_host(cumoor.load("m")["u1"]), 1 / 0)
    assert used() == before


def test_arrays_may_outlive_the_interpreter_and_a_fork():
    script = """
        import atexit, ctypes, os, sys, cumoor
        atexit.register(lambda: print(len(kept["u1"].tobytes())) if os.getpid() == parent else 0)
        parent, kept = os.getpid(), cumoor.load("m")
        capsule = cumoor.load("m")["f4"].__dlpack__()
        if not os.fork():
            kept = capsule = None
            sys.exit()
        assert os.wait()[1] == 0
        api = ctypes.pythonapi
        api.PyCapsule_GetPointer.restype = ctypes.c_void_p
        taken = api.PyCapsule_GetPointer(ctypes.py_object(capsule), b"dltensor")
        api.PyCapsule_SetName(ctypes.py_object(capsule), None)
        deleter = ctypes.c_void_p.from_address(taken + 56)
        ctypes.CDLL(None)["__cxa_atexit"](deleter, ctypes.c_void_p(taken), None)
    """
    result = python(script, flags=["-Wignore"])
    assert (result.stdout, result.stderr) == ("105\n", "")


@needs_gpu
def test_other_frameworks_take_the_arrays(arrays):
    import cupy
    from numba import cuda

    loaded = cumoor.load("m")
    with cupy.cuda.Stream(non_blocking=True):
        assert cupy.from_dlpack(loaded["große"]).sum().item() == arrays["große"].sum()
    np.testing.assert_array_equal(cuda.as_cuda_array(loaded["f4"]).copy_to_host(), arrays["f4"])


def test_bad_input_says_what_is_wrong(tmp_path):
    before, files = used(), len(os.listdir("/proc/self/fd"))
    (tmp_path / "short").write_bytes((tmp_path / "m").read_bytes()[:-1])
    with pytest.raises(FileNotFoundError, match="none: cannot open") as caught:
        cumoor.load("none")
    assert pickle.loads(pickle.dumps(caught.value)).errno == errno.ENOENT
    with pytest.raises(cumoor.Error, match="may be incomplete") as caught:
        cumoor.load(tmp_path / "short")
    assert pickle.loads(pickle.dumps(caught.value)).errno == errno.ENODATA
    with pytest.raises(KeyError, match="no tensor 'x'"):
        cumoor.load("m", names=["f4", "x"])
    with pytest.raises(TypeError, match="list of names"):
        cumoor.load("m", names="f4")
    with pytest.raises(ValueError, match="NUL"):
        cumoor.load("m\0")
    for device in (-1, 99, 1 << 32):
        with pytest.raises(cumoor.Error, match=f"no device {device}"):
            cumoor.load("m", device)
    gc.collect()
    assert (used(), len(os.listdir("/proc/self/fd"))) == (before, files)


def test_a_model_past_the_limit_is_a_memory_error():
    script = """
        import cumoor
        try:
            cumoor.load("m")
        except MemoryError as error:
            print(error, cumoor.stats()["used_bytes"])
    """
    assert python(script, CUMOOR_DEVICE_LIMIT="4M").stdout.endswith("host memory. 0\n")


def test_trim_gives_idle_memory_back():
    script = """
        import cumoor, zlib
        print(zlib.crc32(cumoor.load("m")["große"].tobytes()), cumoor.stats()["reserved_bytes"] > 0)
        cumoor.trim()
        print(cumoor.stats()["reserved_bytes"])
    """
    assert python(script).stdout == f"{zlib.crc32(np.arange(MIB))} True\n0\n"


def test_ctrl_c_ends_a_load_and_frees_its_memory():
    """The signal is sent by Python code, which could not run if the load held the GIL."""
    write_hollow("big", 64, 64 * MIB)
    script = """
        import os, signal, threading, time, cumoor
        from cumoor import _job
        from package import Gate

        def interrupt():
            while not cumoor.stats()["used_bytes"]:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
            stopping.wait()
            gate.opened.set()

        def stop(jobs, stop=_job.stop):
            jobs[0].cancelled.set()
            stopping.set()
            stop(jobs)

        _job.stop, stopping = stop, threading.Event()
        with Gate(0) as gate:
            threading.Thread(target=interrupt).start()
            try:
                cumoor.load("big")
            except KeyboardInterrupt:
                stats = cumoor.stats()
                print(stats["used_bytes"], stats["file_to_device_bytes"] < 4 << 30)
    """
    assert python(script).stdout == "0 True\n"
