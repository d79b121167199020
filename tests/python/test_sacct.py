# SPDX-License-Identifier: MIT
"""The manual's recipe for sacct, under a real slurmdbd. tests/vm shows that the log is as here."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import ROOT
from test_launchers import EXAMPLES, PATH, UNSHARE, Cluster

MIB = 1 << 20
PROGRAMS = ["slurmctld", "slurmd", "slurmdbd", "mariadbd", "munged", "ip", "jq"]


def line(job, node, device, refusals):
    figures = {
        "job": job,
        "node": node,
        "peak_device_bytes": device * MIB,
        "peak_pinned_bytes": 2 * MIB,
        "device_refusals": refusals,
        "pinned_refusals": 1,
        "moved_bytes": {"host_to_device": 5 * MIB, "device_to_host": MIB},
    }
    return json.dumps(figures) + "\n"


@pytest.fixture
def cluster(cumoor):
    for program in PROGRAMS:
        if not shutil.which(program, path=PATH):
            pytest.skip(f"{program} is not installed")
    if os.geteuid() or subprocess.call([*UNSHARE, "true"]):
        pytest.skip("a private Slurm needs root, and namespaces")
    with tempfile.TemporaryDirectory() as folder:
        epilog = Path(folder, "epilog")
        epilog.write_text(
            (EXAMPLES / "sacct-epilog").read_text().replace("/var/log/cumoor", folder)
        )
        epilog.chmod(0o755)
        command = [*UNSHARE, ROOT / "tests/slurm/cluster", folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as daemons:
            assert daemons.stdout.readline() == b"up\n"
            cluster = Cluster(Path(folder))
            cluster.pid = daemons.pid
            yield cluster


def test_sacct_shows_the_last_record_of_each_of_a_jobs_nodes(cluster):
    (cluster.folder / "a.jsonl").write_text(line(1, "a", 9, 1) + line(1, "a", 30, 2))
    (cluster.folder / "b.jsonl").write_text(line(1, "b", 20, 0) + line(11, "b", 99, 9))
    # The last job of an array takes the array's number, which is 2.
    (cluster.folder / "c.jsonl").write_text(line(3, "c", 7, 0) + line(2, "c", 8, 0))
    cluster.run("sbatch -o out --wrap true")
    cluster.run("sbatch -o out --array=0-1%1 --wrap true")
    # A job leaves the queue when its epilog has ended.
    wait = "while squeue -h | grep -q .; do sleep 0.1; done"
    cluster.run("sh -c", f"{wait}; until sacct -nXj2_1 | grep -q COMPLETED; do sleep 0.1; done")
    shown = cluster.run("sacct -nPX -j 1,2 -o JobID,AdminComment").stdout
    assert shown.split() == [
        "1|device_mib=30,pinned_mib=2,refusals=4,moved_mib=12",
        "2_0|device_mib=7,pinned_mib=2,refusals=1,moved_mib=6",
        "2_1|device_mib=8,pinned_mib=2,refusals=1,moved_mib=6",
    ]
