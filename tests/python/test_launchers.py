# SPDX-License-Identifier: MIT
"""Two ranks under a real Slurm and a real mpirun, on loopback in a network of their own."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import BUILD, ROOT, Tool
from machines import Machine, address, numbers
from sleepers import SLEEPER, Sleeper, standin_card, until
from tenants import Tenant

PLUGIN = BUILD / "tools/slurm/cumoor.so"
EXAMPLES = ROOT / "Documentation/examples"
PATH = f"{BUILD}/tools:{os.environ['PATH']}:/usr/sbin:/sbin"
UNSHARE = ["unshare", "--net", "--uts", "--pid", "--kill-child", "--mount-proc"]

# What a rank really got, on one line that starts with its number.
PROBE = """echo "${OMPI_COMM_WORLD_RANK:-$SLURM_PROCID}" \
cpus="$(sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status)" device="$CUMOOR_DEVICE" \
limit="$CUMOOR_DEVICE_LIMIT" pinned="$CUMOOR_PINNED_LIMIT" visible="$CUDA_VISIBLE_DEVICES"
"""

OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


def cores():
    found = Path("/sys/devices/system/cpu").glob("cpu*/topology/thread_siblings_list")
    return {path.read_text() for path in found}


class Cluster:
    def __init__(self, folder):
        self.folder, self.pid = folder, None

    def plug_in(self, arguments=""):
        """srun and each step read it anew."""
        (self.folder / "plugstack.conf").write_text(f"optional {PLUGIN} {arguments}\n")

    def inside(self, line):
        """nsenter's arguments."""
        return [f"--target={self.pid}", "--net", "--uts", "timeout", "60", *shlex.split(line)]

    def env(self, **env):
        conf = str(self.folder / "slurm.conf")
        return {"CUMOOR_PLATFORM": "host", "PATH": PATH, **OPEN_MPI, **env, "SLURM_CONF": conf}

    def run(self, line, *more, status=0, **env):
        return Tool("nsenter").run(*self.inside(line), *more, status=status, **self.env(**env))

    def probe(self, line, **env):
        """Each fact, as a list by rank."""
        lines = sorted(self.run(line, "sh", "-c", PROBE, **env).stdout.splitlines())
        ranks = [dict(word.split("=") for word in line.split()[1:]) for line in lines]
        return {fact: [rank[fact] for rank in ranks] for fact in ranks[0]}


@pytest.fixture(scope="module")
def running_cluster():
    for program in ("slurmctld", "slurmd", "srun", "munged", "mpirun", "ip"):
        if not shutil.which(program, path=PATH):
            pytest.skip(f"{program} is not installed")
    if not PLUGIN.exists():
        pytest.skip("the plug-in is not built: Slurm's headers were not found")
    if os.geteuid() or subprocess.call([*UNSHARE, "true"]):
        pytest.skip("a private Slurm needs root, and namespaces")
    if len(cores()) < 2 or len(os.sched_getaffinity(0)) < os.cpu_count():
        pytest.skip("Slurm needs a whole machine, of two cores or more")
    # pytest's own folders have names too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder))
        cluster.plug_in()
        with subprocess.Popen(
            [*UNSHARE, ROOT / "tests/slurm/cluster", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as daemons:
            assert daemons.stdout.readline() == b"up\n"
            cluster.pid = daemons.pid
            yield cluster


@pytest.fixture
def cluster(running_cluster, cumoor):
    running_cluster.plug_in()
    yield running_cluster
    assert running_cluster.run("sinfo -h -o %E").stdout == "none\n", "the node was drained"


@pytest.fixture
def crossed(cumoor):
    """This machine's CPUs as two nodes, with GPU 0 on the second. Affinity is the real one."""
    machine = Machine("root", ["0", f"1-{os.cpu_count() - 1}"], [1, 0])
    shutil.rmtree(machine.root / "proc/self")
    (machine.root / "proc/self").symlink_to("/proc/self")
    return machine.env()


def apart(cpus):
    first, second = map(numbers, cpus)
    return first and second and not first & second


SRUN = "srun -n2 --gpus=2 --exclusive --cpu-bind=none"
WAYS = [
    f"{SRUN} --cumoor --cumoor-device-limit=3G --cumoor-pinned-limit=1G",
    f"{SRUN} cumoor run --summary --device-limit=3G --pinned-limit=1G",
    "mpirun -n 2 --bind-to none cumoor run --summary --device-limit=3G --pinned-limit=1G",
    f"srun -n1 -c{os.cpu_count()} --gpus=2 mpirun -n 2 --bind-to none "
    "cumoor run --summary --device-limit=3G --pinned-limit=1G",
]
each_way = pytest.mark.parametrize("way", WAYS, ids=["plug-in", "srun", "mpirun", "nested"])


@each_way
def test_each_rank_runs_next_to_its_gpu(cluster, crossed, way):
    got = cluster.probe(way, **crossed)
    assert got["device"] == ["0", "1"]
    assert list(map(numbers, got["cpus"])) == [set(range(1, os.cpu_count())), {0}]
    assert got["limit"] == ["3G"] * 2 and got["pinned"] == [str(512 << 20)] * 2


@each_way
def test_two_ranks_on_one_card_load_half_each_within_half_the_limits(cluster, cumoor, way):
    cumoor.run("sample", "--size", "8M", "m")
    whole = cumoor.json("load", "m")["bytes"]
    result = cluster.run(f"{way} cumoor load --shard --verify --json m", CUMOOR_HOST_DEVICES=1)
    loads = [json.loads(line) for line in result.stdout.splitlines()]
    assert sorted(load["rank"] for load in loads) == [0, 1]
    assert sum(load["bytes"] for load in loads) == whole
    assert all(load["verified"] and load["bytes"] > 0.45 * whole for load in loads)
    peaks = re.findall(r"rank (\d), device 0: peak .* of 1.5 GiB, .* of 512.0 MiB", result.stderr)
    assert sorted(peaks) == ["0", "1"]


@pytest.mark.parametrize(
    "line",
    [
        "srun -n2 --gpus=2 --exclusive --cpu-bind=map_cpu:0,1 --cumoor",
        "mpirun -n 2 --use-hwthread-cpus --bind-to hwthread cumoor run",
    ],
)
def test_the_launchers_binding_is_kept(cluster, crossed, line):
    unplanned = cluster.probe(re.sub(" --cumoor| cumoor run", "", line))["cpus"]
    got = cluster.probe(line, **crossed)
    assert got["cpus"] == unplanned and apart(unplanned) and got["device"] == ["0", "1"]


def test_tasks_with_gpus_of_their_own(cluster, crossed):
    got = cluster.probe(
        "srun -n2 --gpus-per-task=1 --exclusive --cpu-bind=none --cumoor", **crossed
    )
    assert got["visible"] == ["0", "1"] and got["device"] == ["0", "0"]
    assert got["limit"] == ["", ""] and apart(got["cpus"]) and got["cpus"][1] == "0"


def test_tasks_that_slurm_maps_to_gpus(cluster, crossed):
    got = cluster.probe(f"{SRUN} --gpu-bind=verbose,map_gpu:1*2,0 --cumoor", **crossed)
    assert got["visible"] == ["1", "1"] and got["limit"] == ["50.0000%"] * 2


def test_ranks_that_a_script_shows_one_gpu_each(cluster, crossed):
    Path("wrap").write_text(
        'ln -s "/proc/$PPID" root/proc/\n'
        'CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_LOCAL_RANK exec cumoor run "$@"\n'
    )
    got = cluster.probe("mpirun -n 2 --bind-to none sh wrap", **crossed)
    assert got["visible"] == ["0", "1"] and got["limit"] == ["", ""] and apart(got["cpus"])


def test_the_plug_in_can_put_a_tasks_gpu_first(cluster, crossed):
    got = cluster.probe(f"{SRUN} --cumoor-visible=first", **crossed)
    assert got["visible"] == ["0,1", "1,0"] and got["device"] == ["0", "0"]


def test_the_plug_in_and_the_wrapper_together_divide_once(cluster):
    got = cluster.probe(f"{SRUN} --cumoor-pinned-limit=1G cumoor run", CUMOOR_HOST_DEVICES=1)
    assert got["pinned"] == [str(512 << 20)] * 2 and got["limit"] == ["50.0000%"] * 2
    assert apart(got["cpus"])


@pytest.mark.parametrize(
    "line",
    [
        "cumoor run --device-limit=64M mpirun -n 2 sh both",
        "srun -n1 --cumoor-device-limit=64M sh -c "
        "'OMPI_COMM_WORLD_RANK=0 sh both & OMPI_COMM_WORLD_RANK=1 sh both; wait'",
    ],
    ids=["mpirun", "plug-in"],
)
def test_what_a_command_starts_shares_its_limit(cluster, line):
    os.mkfifo("hold")
    os.mkfifo("held")
    holder = f"{BUILD}/tests/slurm/holder 40M"
    Path("both").write_text(
        f"[ $OMPI_COMM_WORLD_RANK = 1 ] || exec {holder} <hold >held\n"
        f"exec 3>hold; read -r _ <held; {holder} </dev/null || true\n"
    )
    result = cluster.run(line, CUMOOR_HOST_DEVICES=1)
    assert "share a limit of 64.0 MiB, of which the others hold 40.0 MiB" in result.stdout


def test_the_wrappers_limits_are_divided_under_a_sites_default_too(cluster):
    cluster.plug_in("default=on")
    line = f"{SRUN} cumoor run --pinned-limit=2M --device-limit=2M"
    got = cluster.probe(line, CUMOOR_HOST_DEVICES=1)
    assert got["pinned"] == got["limit"] == [str(1 << 20)] * 2


def test_site_defaults_yield_to_the_environment_and_that_to_options(cluster):
    cluster.plug_in("pinned_limit=8M")
    assert cluster.probe(SRUN)["device"] == ["", ""]
    cluster.plug_in("default=on pinned_limit=8M device_limit=1G")
    got = cluster.probe(SRUN, CUMOOR_DEVICE_LIMIT="2G")
    assert got["pinned"] == [str(4 << 20)] * 2 and got["limit"] == ["2G"] * 2
    got = cluster.probe(f"{SRUN} --cumoor-device-limit=3G", CUMOOR_DEVICE_LIMIT="2G")
    assert got["limit"] == ["3G"] * 2
    assert cluster.probe(f"{SRUN} --cumoor=off")["device"] == ["", ""]


def test_only_a_job_that_asks_gets_pythons_hook(cluster):
    cluster.plug_in("default=on")
    show = "printenv CUMOOR_PYTHON PYTHONPATH"
    asked = cluster.run(f"{SRUN} --cumoor {show}").stdout
    assert asked.split().count("on") == asked.count("share/cumoor/python") == 2
    assert "cumoor/python" not in cluster.run(f"{SRUN} {show}", status=None).stdout


def test_a_sites_default_has_the_layer_and_a_user_can_change_or_refuse_it(cluster):
    layer = (BUILD / "lib/libcumoor-preload.so").resolve()
    if not layer.exists():
        pytest.skip("the layer is not built: CUDA's headers were not found")

    def got(options, preload):
        show = 'echo "$LD_PRELOAD $CUMOOR_LAYER"'
        return cluster.run(f"srun {options} sh -c", show, LD_PRELOAD=preload).stdout.split()

    both = f"{layer}:libm.so.6"
    assert got("--cumoor-pool", "libm.so.6") == [both, "pool"]
    cluster.plug_in("default=on")
    assert got("", None) == [str(layer)]
    assert got("--cumoor-layer=off", both) == ["libm.so.6", "off"]
    assert got("--cumoor=off", both) == ["libm.so.6"]


def test_a_bad_option_stops_the_submission(cluster):
    result = cluster.run("srun --cumoor-pinned-limit=lots echo ran", status=None)
    assert result.returncode and not result.stdout and '"lots" is not a size' in result.stderr


def test_a_plan_that_cannot_be_met_stops_only_a_task_that_asked_for_it(cluster):
    result = cluster.run(f"{SRUN} --cumoor-gpus-per-rank=3 echo ran", status=1)
    assert "cannot have 3 GPU(s) each" in result.stderr and not result.stdout
    cluster.plug_in("default=on gpus_per_rank=3")
    result = cluster.run(f"{SRUN} echo ran")
    assert "runs as Slurm placed it" in result.stderr and result.stdout == "ran\nran\n"
    assert cluster.run(SRUN, BUILD / "Documentation/this-rank").stdout.count("device") == 2


def test_the_sites_mistakes_are_logged_and_stop_nothing(cluster):
    cluster.plug_in("colour=red pinned_limit=lots pin_budget=8M")
    assert cluster.probe(f"{SRUN} --cumoor")["pinned"] == [str(4 << 20)] * 2
    log = (cluster.folder / "slurmd.log").read_text()
    assert "ignoring colour=red" in log and "ignoring pinned_limit=lots" in log
    assert "runs without its pin budget: the task is not in a cgroup v2 of its job's" in log


def test_a_batch_script_is_bound_to_all_its_gpus(cluster, crossed):
    line = "sbatch --wait -n2 --gpus=1 --exclusive --cumoor -o out --wrap"
    cluster.run(line, f"{PROBE} cumoor run --dry-run", **crossed)
    text = Path("out").read_text()
    assert "launcher  none" in text and address(0) in text and " device=0 " in text


def test_variables_for_the_tasks_do_not_narrow_their_batch_script(cluster):
    Path("probe").write_text(PROBE)
    Path("job").write_text("#!/bin/sh\nsrun -n2 --cpu-bind=none sh probe\n")
    cluster.run("sbatch --wait -n2 --gpus=2 --cumoor -o out job", CUMOOR_GPUS_PER_RANK=1)
    assert sorted(re.findall(r"device=(\d)", Path("out").read_text())) == ["0", "1"]


def test_a_job_that_a_task_submits_gets_all_its_gpus(cluster):
    Path("probe").write_text(PROBE)
    Path("job").write_text("#!/bin/sh\nsrun -n2 --cpu-bind=none sh probe\n")
    Path("save").write_text('[ "$SLURM_PROCID" != 0 ] || export -p >exports\n')
    cluster.run(f"{SRUN} --cumoor bash save")
    cluster.run(
        "bash -c", ". ./exports; sbatch --wait -n2 --gpus=2 --exclusive --cumoor -o out job"
    )
    assert sorted(re.findall(r"device=(\d)", Path("out").read_text())) == ["0", "1"]


def test_sruns_help_says_what_on_and_off_do(cluster):
    text = " ".join(cluster.run("srun --help").stdout.split())
    assert re.search(r"--cumoor=on\|off With on, or no value, bind .* With off, leave tasks", text)


def assert_both_halves_loaded(text):
    assert sorted(re.findall(r"Rank (\d) of 2: Loaded .* into device (\d)", text)) == [
        ("0", "0"),
        ("1", "1"),
    ]
    assert text.count("Verified") == len(re.findall(r"peak .* pinned of 4.0 GiB", text)) == 2


def test_the_sbatch_example(cluster, cumoor):
    cumoor.run("sample", "--size", "8M", "m")
    job = cluster.run("sbatch --wait --parsable -o out", EXAMPLES / "shard.sbatch", "m").stdout
    assert_both_halves_loaded(Path("out").read_text())
    assert f"cumoor: job {job.strip()}.0, rank 1, device 1: peak" in Path("out").read_text()


def test_the_mpirun_example(cluster, cumoor):
    cumoor.run("sample", "--size", "8M", "m")
    result = cluster.run("sh", EXAMPLES / "shard-mpirun", "m")
    assert_both_halves_loaded(result.stdout + result.stderr)


@pytest.mark.skipif(not SLEEPER.exists(), reason="the build lacks CUDA's headers")
def test_a_suspended_job_frees_its_card_for_those_with_spare_shards(cluster, cumoor, tmp_path):
    """The first job has every CPU, so no other can start until it is suspended."""
    card = standin_card(tmp_path)
    first = f"srun -c{os.cpu_count()} --gres=shard:2 --cumoor-pool --cumoor-suspend-on-stop=on"
    show = 'echo "0 $SLURM_JOB_ID $CUDA_VISIBLE_DEVICES"; exec "$0"'
    command = ["nsenter", *cluster.inside(f"{first} sh -c '{show}' {SLEEPER}")]
    sleeper = Sleeper(command, {**os.environ, **cluster.env(**card)})
    try:
        assert sleeper.receive() == 0
        job, gpu = sleeper.remark.split()
        sleeper.does("fill 32", "work")
        cluster.run(f"scontrol suspend {job}")
        until(lambda: cumoor.json("ps", "--job", job)["processes"][0]["state"] == "suspended")
        tenant = SLEEPER.with_name("tenant")
        fill = f"echo $CUDA_VISIBLE_DEVICES; (echo plain 3960; echo free) | {tenant}"
        second = cluster.run("srun --gres=shard:2 sh -c", fill, **card)
        assert second.stdout.split() == [gpu, "0", "0"]
        cluster.run(f"scontrol resume {job}")
        assert sleeper.goes_on().does("check").end() == 0
    finally:
        cluster.run("scancel --me")


def test_slurm_keeps_a_suspended_jobs_gpus(cluster):
    command = ["nsenter", *cluster.inside("srun --gpus=2 sh -c 'echo 0 $SLURM_JOB_ID; cat'")]
    holder = Tenant(command, {**os.environ, **cluster.env()})
    try:
        assert holder.receive() == 0
        cluster.run(f"scontrol suspend {holder.remark}")
        for gres in "gpu:1", "shard:1":
            assert "busy" in cluster.run(f"srun --immediate --gres={gres} true", status=1).stderr
        cluster.run("srun true")
    finally:
        cluster.run("scancel --me")
        holder.end()
