# SPDX-License-Identifier: MIT
"""Where the tool and the plug-in look for cgroup v2, among plain files. tests/vm has the rest."""

import os
import subprocess

import pytest
from conftest import BUILD, Tool

SCOPE = "system.slice/slurmstepd.scope"
JOB = f"{SCOPE}/job_7"
STEPD = BUILD / "tests/slurm/stepd"

# With a plain file for the module, a budget gets as far as the call that would set it.
SCENE = """
for folder in /sys/fs/cgroup /dev /proc; do mount -t tmpfs none $folder; done
mkdir -p /proc/self /sys/fs/cgroup/unified $0/$CGROUP
touch /dev/cumoor $0/cgroup.controllers
echo 0::/$CGROUP >/proc/self/cgroup
exec "$@"
"""


@pytest.fixture(params=["/sys/fs/cgroup", "/sys/fs/cgroup/unified"])
def complaint(request, cumoor):
    if os.geteuid() or subprocess.call(["unshare", "--mount", "true"]):
        pytest.skip("private mounts need root, and namespaces")

    def run(*command, cgroup=JOB):
        scene = "--mount", "sh", "-ec", SCENE, request.param
        # With no /proc, the loader cannot tell where a program lies.
        env = {"LD_LIBRARY_PATH": BUILD / "lib", "CGROUP": cgroup}
        return Tool("unshare").run(*scene, *command, status=None, **env).stderr

    return run


def test_the_tool_finds_a_cgroup_by_its_name(cumoor, complaint):
    assert "the kernel module refuses" in complaint(cumoor.path, "budget", "set", f"/{JOB}", "1G")


@pytest.mark.parametrize(
    "cgroup, found",
    [
        (f"{JOB}/step_0", True),
        (f"{SCOPE}/s5K1KKYAYG5D00/step_batch/slurm", True),
        ("hpc.slice/node1_slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0", True),
        (f"{SCOPE}/job_3/step_0/user/task_0/{JOB}/step_0", True),
        (f"{SCOPE}/s5K1KKYAYG5D00/step_0/user/task_0/{SCOPE}/slurmd", False),
        (f"{SCOPE}/job_77/step_0", False),
        (f"{SCOPE}/system/step_0", False),
        (f"{SCOPE}/s5K1KKYAYG5D00", False),
        (f"{SCOPE}/s5K1KKYAYG5D000/step_0", False),
        ("system.slice/s5K1KKYAYG5D00/step_0", False),
    ],
)
def test_the_plug_in_finds_the_jobs_cgroup_and_no_other(complaint, cgroup, found):
    if not STEPD.exists():
        pytest.skip("the plug-in is not built: Slurm's headers were not found")
    plugin = BUILD / "tools/slurm/cumoor.so"
    text = complaint(STEPD, plugin, "7", "pin_budget=1G", cgroup=cgroup)
    assert ("the kernel module refuses" if found else "not in a cgroup v2 of its job") in text


@pytest.mark.parametrize(
    "card, size, cause",
    [
        ("0", "1G", '"0" is not a PCI address'),
        ("81:00.0", "1G", "is not a PCI address"),
        ("0000:81:00.8", "1G", "is not a PCI address"),
        ("0000:81:00.0/", "1G", "is not a PCI address"),
        ("each", "101%", "not a share between 0% and 100%"),
        ("each", "lots", '"lots" is not a size'),
    ],
)
def test_a_bad_card_or_size_is_named(cumoor, card, size, cause):
    result = cumoor.run("budget", "set", "--card", card, "/job", size, status=None)
    assert result.returncode and cause in result.stderr


@pytest.mark.parametrize(
    "allocated, present, share",
    [
        ("shard:1(IDX:0)", "gpu:2,shard:8", 0.25),
        ("nic:1(IDX:0),shard:a100:3(IDX:1)", "gpu:a100:2(S:0,1),shard:a100:8(S:0,1)", 0.75),
        ("shard(CNT:256)", "gpu:1,shard:1K", 0.25),
        ("shard:2(0/4,2/16)", "gpu:2,shard:20", 0.125),
        ("shard:3(1/4,2/4)", "gpu:2,shard:8", 0.5),
        ("shard:6(IDX:1)", "gpu:2,shard:8", 1),
        ("gpu:1(IDX:0),shards:1(IDX:0)", "gpu:2,shard:8", 1),
        ("", "", 1),
        ("shard:1(", "gpu:2", 0),
    ],
)
def test_shards_are_a_share_of_one_card(allocated, present, share):
    assert float(Tool(BUILD / "tests/slurm/share").run(allocated, present).stdout) == share
