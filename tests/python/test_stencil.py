# SPDX-License-Identifier: MIT
"""The MPI solver of the examples restarts on other numbers of ranks, with the same bits.

On `cuda` it is built with nvcc, unless CUMOOR_TEST_STENCIL names one that was built elsewhere.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, Tool

OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


def build(folder):
    if not shutil.which("mpicc"):
        pytest.skip("mpicc is not installed")
    probe = ["mpicc", "-fsyntax-only", "-include", "mpi.h", "-xc", os.devnull]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("MPI's headers are not installed")
    compiler = ["mpicc", "-Wall", "-Werror", "-xc"]
    if os.environ["CUMOOR_PLATFORM"] == "cuda":
        compiler = ["nvcc", "-ccbin", "mpicxx"]
    source = ROOT / "Documentation/examples/stencil.cu"
    flags = ["-O1", f"-I{ROOT}/lib/include", f"-L{BUILD}/lib", "-lcumoor"]
    subprocess.run([*compiler, source, *flags, "-o", folder / "stencil"], check=True)
    return folder / "stencil"


@pytest.fixture(scope="module")
def solve(tmp_path_factory):
    if not shutil.which("mpirun"):
        pytest.skip("mpirun is not installed")
    given = os.environ.get("CUMOOR_TEST_STENCIL")
    program = Path(given).resolve() if given else build(tmp_path_factory.mktemp("stencil"))
    libraries = os.pathsep.join(filter(None, [f"{BUILD}/lib", os.environ.get("LD_LIBRARY_PATH")]))

    def run(ranks, folder, steps, status=0):
        options = "-n", str(ranks), "--oversubscribe", "--bind-to", "none"
        env = {**OPEN_MPI, "LD_LIBRARY_PATH": libraries}
        return Tool("mpirun").run(*options, program, folder, str(steps), status=status, **env)

    return run


def test_two_ranks_restart_on_three_and_on_four_unless_a_file_is_damaged(cumoor, solve):
    solve(1, "straight", 20)
    expected = cumoor.json("load", "--digest", "straight")["crc32"]
    solve(2, "two", 9)
    assert cumoor.json("load", "--digest", "two")["crc32"]["temperature"] != expected["temperature"]
    for ranks in 3, 4:
        folder = shutil.copytree("two", f"on-{ranks}")
        assert f"{ranks} ranks saved step 20" in solve(ranks, folder, 11).stdout
        assert cumoor.json("load", "--digest", "--verify", folder)["crc32"] == expected

    shard = max(Path("two").glob("*.safetensors"))
    with shard.open("r+b") as file:
        file.seek(-100_000, os.SEEK_END)
        file.write(b"8 bytes!")
    refusal = solve(4, "two", 11, status=1).stderr
    assert f'{shard}: tensor "temperature[300:601,0:503] of [601,503]" is damaged' in refusal
