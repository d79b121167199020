# SPDX-License-Identifier: MIT
"""Task graphs as other programs see them: the examples, Chrome traces and NVTX."""

import json
import os
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from conftest import BUILD, Tool

NVTX = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include/nvtx3/nvToolsExt.h"
NVTX_TOOL = r"""
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

static int push(const nvtxEventAttributes_t *range)
{
    return fprintf(stderr, "push %x %s\n", range->color, range->message.ascii);
}

static int pop(void)
{
    return fprintf(stderr, "pop\n");
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get)
{
    const NvtxExportTableCallbacks *callbacks = get(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned int size;

    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
    *table[NVTX_CBID_CORE_RangePushEx] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
"""


@pytest.fixture
def matmul(cumoor):
    return Tool(BUILD / "Documentation/matmul")


@pytest.fixture
def train(cumoor):
    return Tool(BUILD / "Documentation/train")


def test_the_product_is_right_at_four_times_the_limit(matmul):
    words = matmul.run().stdout.split()
    assert float(words[0]) >= 4 * float(words[5]) and words[-3] == "0"


def test_the_network_learns_and_agrees_with_finite_differences(train):
    assert float(train.run().stdout.split()[-4]) < 1e-5


def test_its_gradients_are_pytorchs(train):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    train.run("--dump", "step.safetensors")
    device = "cuda" if os.environ["CUMOOR_PLATFORM"] == "cuda" else "cpu"
    got = {name: value.T for name, value in load_file("step.safetensors", device).items()}
    w1, w2, w3 = (got[name].requires_grad_() for name in ("w1", "w2", "w3"))
    h = got["x"] @ w1
    (((h * h) @ w2 + h) @ w3 - got["target"]).square().sum().backward()
    for name in "w1", "w2", "w3":
        torch.testing.assert_close(got["d" + name], got[name].grad, rtol=1e-11, atol=1e-11)


def test_a_setting_writes_a_trace_whose_slices_never_overlap(matmul):
    matmul.run(CUMOOR_GRAPH_TRACE="run-%r.json", CUMOOR_GRAPH_STREAMS=3, RANK=5, LOCAL_RANK=0)
    events = json.loads(Path("run-5.json").read_text())["traceEvents"]
    threads = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert set(threads.values()) == {"stream 0", "stream 1", "stream 2"}
    slices = [event for event in events if event["ph"] == "X"]
    runs = [event for event in slices if event["cat"] == "run"]
    assert sorted(event["args"]["task"] for event in runs) == list(range(512))
    assert all(event["name"] == "multiply" and event["dur"] > 0 for event in runs)
    clocks = defaultdict(float)
    for event in slices:
        assert event["tid"] in threads and event["ts"] > clocks[event["tid"]] - 1e-4
        clocks[event["tid"]] = event["ts"] + event["dur"]


def test_each_phase_is_an_nvtx_range_with_its_own_colour(matmul):
    if not NVTX.exists() or not shutil.which("cc"):
        pytest.skip("this machine has no NVTX header, or no compiler")
    command = ["cc", "-shared", "-fPIC", f"-I{NVTX.parents[1]}", "-xc", "-", "-o", "tool.so"]
    subprocess.run(command, input=NVTX_TOOL, text=True, check=True)
    tool = os.path.abspath("tool.so")
    assert "push" not in matmul.run(NVTX_INJECTION64_PATH=tool).stderr
    lines = matmul.run(NVTX_INJECTION64_PATH=tool, CUMOOR_GRAPH_NVTX="on").stderr.splitlines()
    assert lines[1::2] == ["pop"] * 3 * 512 and lines == lines[:6] * 512
    colours, names = zip(*(line.split(" ", 2)[1:] for line in lines[:6:2]), strict=True)
    assert names == ("wait multiply", "run multiply", "record multiply") and len(set(colours)) == 3
