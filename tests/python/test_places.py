# SPDX-License-Identifier: MIT
"""Places and tags: which line or function holds the memory. scenes_places.py has PyTorch's."""

import asyncio
import contextlib
import ctypes
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import cumoor as package
import pytest
from conftest import BUILD, ROOT
from cumoor import _abi, _device
from outside import TOOL, device_when, here, ranking
from package import MIB, ON_GPU, label, needs_gpu, python, write_hollow

SOURCES = Path(__file__).parent / "places"
STANDIN = BUILD / "tests/standin"


@contextlib.contextmanager
def running(*command, **env):
    """Gives it and its first line. It ends when its input does."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, env={**os.environ, **env}, **pipes) as process:
        line = process.stdout.readline()
        assert line, (process.wait(), process.stderr.read())
        yield process, line


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder, nvcc = tmp_path_factory.mktemp("places"), shutil.which("nvcc")
    if not nvcc or not (ON_GPU or STANDIN.is_dir()):
        pytest.skip("it needs the CUDA toolkit")
    if ON_GPU:
        build = [nvcc, "-x", "cu"]
    else:
        build = ["cc", f"-I{Path(nvcc).resolve().parents[1]}/include", SOURCES / "runtime.c"]
        build += ["-Wl,--no-as-needed", f"-L{STANDIN}", "-l:libcuda.so.1"]
    for name, level in {"debug": "-O0", "solver": "-O2"}.items():
        subprocess.run([*build, "-g", level, SOURCES / "leak.c", "-o", folder / name], check=True)
    subprocess.run(["strip", folder / "solver", "-o", folder / "stripped"], check=True)
    return folder


def leaking(program, layer):
    """`cumoor run` preloads the layer only on a machine with a GPU."""
    if ON_GPU:
        return running(TOOL.path, "run", f"--layer={layer}", "--device-limit=1G", "--", program)
    preload = {"LD_PRELOAD": BUILD / "lib/libcumoor-preload.so", "LD_LIBRARY_PATH": STANDIN}
    return running(
        program, CUMOOR_PLATFORM="cuda", CUMOOR_LAYER=layer, CUMOOR_DEVICE_LIMIT="1G", **preload
    )


def all_leaked(device):
    return [place[1:] for place in ranking(device)] == [(40, 10), (32, 1), (20, 10)]


@pytest.mark.parametrize("layer", ["on", "pool"])
@pytest.mark.parametrize("name", ["solver", "debug"])
def test_a_leak_in_a_plain_program_is_found_from_outside(programs, name, layer):
    with leaking(programs / name, layer) as (process, refusal):
        places = [place[0] for place in ranking(device_when(process.pid, all_leaked))]
        details = TOOL.run("ps", "--details").stdout
        errors = process.communicate("")[1]
    functions = [re.sub(rf"\+0x[0-9a-f]+ \({name}\)$", "", place) for place in places]
    assert functions == ["keep_history", "make_grid", "keep_samples"]
    assert f"place   40.0 MiB  {places[0]}, 10 blocks\n" in details
    assert f" s old, from {places[1]}\n" in details
    assert refusal == "2\n" and f"Largest places: 40.0 MiB from {places[0]}, 32.0 MiB" in errors


def test_a_stripped_program_shows_addresses_that_lead_to_the_function(programs):
    with leaking(programs / "stripped", "on") as (process, _):
        *addresses, name = ranking(device_when(process.pid, all_leaked))[0][0].split()
    named = subprocess.check_output(["addr2line", "-fe", programs / "solver", *addresses])
    assert name == "(stripped)" and b"keep_history" in named


TRAINING = """
import sys, torch
model = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.Linear(1024, 1024)).cuda()
batch, history = torch.ones(16384, 1024, device="cuda"), []
for step in range(10):
    model(batch).sum().backward()
    history.append(batch.repeat(4, 1))
print(flush=True)
sys.stdin.read()
"""


@needs_gpu
@pytest.mark.parametrize("allocator", ["on", "off"], ids=["cumoor", "its-own"])
def test_a_leak_in_training_is_found_from_outside(tmp_path, allocator):
    pytest.importorskip("torch")
    script = tmp_path / "train.py"
    script.write_text(TRAINING)
    command = [TOOL.path, "run", f"--python={allocator}", "--", sys.executable, script]
    env = {"PYTHONPATH": BUILD / "python", "CUMOOR_CACHE_DIR": BUILD / "adapter"}
    with running(*command, **env) as (process, _):
        device = device_when(
            process.pid, lambda device: (2560, 10) in [place[1:] for place in ranking(device)]
        )
    print(*ranking(device), sep="\n")
    assert ranking(device)[0][0].endswith("/train.py:7 (<module>)")
    assert not any("-packages/" in place[0] for place in ranking(device))


def allocate(size=MIB):
    """The tag and place of a new block. Its frame is like an installed framework's."""
    device = _device.Device(0).handle
    ptr = _abi.made(_abi.alloc, device, size, None)
    found = label(ptr)
    _abi.free(device, ptr, None)
    return found


allocate.__code__ = allocate.__code__.replace(co_filename="/v/site-packages/torch/alloc.py")


def calling(*files):
    """A function that allocates through a frame in each file, the first outermost."""
    function = allocate
    for file in reversed(files):
        function = eval(compile("lambda: inner()", file, "eval"), {"inner": function})
    return function


def place_on_a_thread(function):
    found = []
    collect = eval(compile("lambda: found.append(function())", "<frozen>", "eval"), locals())
    thread = threading.Thread(target=collect)
    thread.start()
    thread.join()
    return found[0][1]


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        (["/a/main.py", "/a/model.py", "/v/site-packages/peft/lora.py"], 1),
        (["/a/torch/main.py", "<eval_with_key>.1", "/tmp/torchinductor_a/x/y.py", "<string>"], 0),
        (["/a/main.py", "/usr/lib/python3.12/copy.py", "/usr/lib/python3/dist-packages/a.py"], 0),
        (["/v/bin/vllm", "/v/site-packages/vllm/cache.py", "/v/site-packages/torch/nn/a.py"], 1),
        (["<string>", "/v/site-packages/cupy/a.py"], 0),
        (["/v/site-packages/IPython/a.py", "<ipython-input-3-ab>", "/v/site-packages/b.py"], 1),
        (["/données/a.py"], 0),
        (["/模型/a.py"], 0),
        (["/\U0001f680/a.py"], 0),
    ],
)
def test_the_innermost_line_of_the_users_is_chosen(files, chosen):
    assert place_on_a_thread(calling(*files)) == f"{files[chosen]}:1 (<lambda>)"


def test_lines_are_told_apart_and_only_large_blocks_have_one():
    for _ in range(2):
        assert allocate() == ("", here())
        assert allocate() == ("", here())
        assert allocate(MIB - 1) == ("", "")


def test_a_long_path_keeps_its_end():
    place = calling("/é" * 999 + "/last.py")()[1]
    assert re.fullmatch(r"\.\.\.[/é]+/last\.py:1 \(<lambda>\)", place)
    assert 120 < len(place.encode()) < 128


def test_code_that_comes_and_goes_is_not_mistaken_and_places_are_bounded():
    script = """
        import cumoor
        from cumoor import _abi
        for i in range(20000):
            file, line = f"/{i // 2:05}.py", i % 2 + 1
            place = eval(compile("\\n" * (line - 1) + "_abi.place_get()", file, "eval")).decode()
            assert place == (f"{file}:{line} (<module>)" if i < 4094 else "(other places)"), place
    """
    python(script)


@pytest.mark.parametrize(("setting", "wanted"), [("off", "False False"), ("all", "True True")])
def test_the_setting_chooses_the_blocks(setting, wanted):
    script = """
        from cumoor import _abi, _device
        from package import label
        blocks = [_abi.made(_abi.alloc, _device.Device(0).handle, n, None) for n in (1, 1 << 20)]
        print(*(bool(label(block)[1]) for block in blocks))
    """
    assert python(script, CUMOOR_PLACES=setting).stdout.strip() == wanted


def test_a_thread_allocates_while_another_keeps_the_gil():
    """The C library starts it, and the main thread waits for it without letting go."""
    libc, thread, place = ctypes.PyDLL(None), ctypes.c_ulong(), ctypes.c_char_p()
    assert not libc.pthread_create(ctypes.byref(thread), None, _abi.lib.cumoor_place_get, None)
    assert not libc.pthread_join(thread, ctypes.byref(place))
    assert place.value == b""


def test_python_ends_while_daemon_threads_allocate():
    script = """
        import atexit, threading
        from cumoor import _abi
        atexit.register(lambda: print(_abi.place_get()))
        def work():
            while True:
                _abi.place_get()
                started.set()
        started = threading.Event()
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        started.wait()
    """
    assert "<string>" not in python(script).stdout


def test_this_pythons_layout_is_in_the_table(tmp_path):
    include = Path(sysconfig.get_path("include"))
    if not (include / "Python.h").exists() or sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("it needs the headers of a Python with a GIL")
    probe = tmp_path / "probe"
    subprocess.run(["cc", f"-I{include}", SOURCES / "python_layout.c", "-o", probe], check=True)
    row = subprocess.check_output([probe], text=True)
    assert row in (ROOT / "lib/place/interpreter.c").read_text()


def test_a_place_stays_text(cumoor):
    name = '/a "b"\\\n\x1b[2J<script>#% x.py'
    script = f"""
import sys
from cumoor import _abi, _device
exec(compile("_abi.made(_abi.alloc, _device.Device(0).handle, 1 << 20, None)", {name!r}, "exec"))
print(flush=True)
sys.stdin.read()
"""
    env = {"PYTHONPATH": BUILD / "python", "CUMOOR_TRACE": "t", "CUMOOR_LEAKS": "on"}
    with running(sys.executable, "-c", script, **env) as (process, _):
        assert ranking(device_when(process.pid, ranking)) == [(f"{name}:1 (<module>)", 1, 1)]
        shown = [cumoor.run(*words).stdout for words in (["ps", "--details"], ["metrics"])]
        shown.append(process.communicate("")[1])
    cumoor.run("report", "t", "-o", "page.html")
    page = Path("page.html").read_text()
    assert all("x.py:1" in text and "\x1b" not in text for text in [*shown, page])
    assert not any("\n[2J" in text or "\n?[2J" in text for text in shown)
    assert r'place="/a \"b\"\\' in shown[1] and "<script" not in page


def test_tags_nest_and_end_with_an_exception():
    with package.tag("outer"):
        with pytest.raises(KeyError), package.tag("inner"):
            assert allocate(1)[0] == "inner"
            with package.tag(""):
                assert allocate(1)[0] == ""
            raise KeyError
        assert allocate(1)[0] == "outer"
    assert allocate(1)[0] == ""


def test_a_tag_is_its_threads_and_may_decorate():
    seen = []
    work = package.tag("theirs")(lambda: seen.append(allocate()[0]))
    with package.tag("ours"):
        for target in work, work, lambda: seen.append(allocate()[0]):
            thread = threading.Thread(target=target)
            thread.start()
            thread.join()
        assert [*seen, allocate()[0]] == ["theirs", "theirs", "", "ours"]


def test_coroutines_that_end_out_of_order_leave_no_tag():
    async def work(name):
        with package.tag(name):
            await asyncio.sleep(0)

    async def both():
        await asyncio.gather(work("first"), work("second"))

    asyncio.run(both())
    assert allocate()[0] == ""


@pytest.mark.parametrize(
    ("name", "cause"), [("x" * 64, "longer than 63"), ("a\0b", "NUL"), (7, "not int")]
)
def test_a_bad_tag_is_refused_and_changes_nothing(name, cause):
    with package.tag("good"):
        with pytest.raises(Exception, match=cause), package.tag(name):
            pass
        assert allocate()[0] == "good"


def test_a_load_has_its_callers_tag_and_line(tmp_path):
    write_hollow(tmp_path / "m.safetensors", 1, MIB)
    with package.tag("model"):
        arrays, place = package.load(tmp_path / "m.safetensors"), here()
    assert label(arrays["t0"]._storage.ptr) == ("model", place)
