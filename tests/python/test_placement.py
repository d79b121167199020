# SPDX-License-Identifier: MIT
"""The plans that `cumoor run` makes, on machines of real shapes and under each launcher."""

import random

import pytest
from machines import Machine, address, numbers, slurm, torchrun, uuid

GIB = 1 << 30


@pytest.fixture
def two_sockets(cumoor):
    return Machine("root", ["0-15,32-47", "16-31,48-63"], [0] * 4 + [1] * 4, threads=32)


@pytest.fixture
def reversed_nodes(cumoor):
    return Machine("root", ["0-3", "4-7", "8-11", "12-15"], [3, 2, 1, 0])


def column(plans, key):
    return [plan[key] for plan in plans]


def exported(plans, name):
    return [plan["environment"].get(name) for plan in plans]


def disjoint(plans):
    sets = [numbers(plan["cpus"]) for plan in plans]
    return all(sets) and sum(map(len, sets)) == len(set().union(*sets))


def test_eight_gpus_on_two_sockets(cumoor, two_sockets):
    plans = two_sockets.plans(cumoor, 8)
    assert column(plans, "pci") == [address(gpu) for gpu in range(8)]
    assert exported(plans, "CUMOOR_DEVICE") == list("01234567")
    assert column(plans, "memory_nodes") == list("00001111")
    assert column(plans, "cpus") == [f"{n}-{n + 3},{n + 32}-{n + 35}" for n in range(0, 32, 4)]
    assert exported(plans, "CUMOOR_PINNED_LIMIT") == [f"{4 * GIB}B"] * 8
    assert not any(column(plans, "warnings") + exported(plans, "CUMOOR_DEVICE_LIMIT"))


def test_gpus_in_reverse_order_of_their_nodes(cumoor, reversed_nodes):
    plans = reversed_nodes.plans(cumoor, 4)
    assert column(plans, "node") == [3, 2, 1, 0]
    assert column(plans, "cpus") == ["12-15", "8-11", "4-7", "0-3"]


def test_more_ranks_than_gpus(cumoor, reversed_nodes):
    plans = reversed_nodes.plans(cumoor, 6, "--device-limit", "60G", "--pinned-limit", "12G")
    assert column(plans, "device") == [0, 1, 2, 3, 0, 1]
    assert column(plans, "cpus") == ["12-13", "8-9", "4-7", "0-3", "14-15", "10-11"]
    half = str(30 * GIB)
    assert exported(plans, "CUMOOR_DEVICE_LIMIT") == [half, half, "60G", "60G", half, half]
    assert exported(plans, "CUMOOR_PINNED_LIMIT") == [str(2 * GIB)] * 6


@pytest.mark.parametrize("whole, part", [(None, "33.3333%"), ("90%", "30%")])
def test_a_share_of_a_card_is_divided_as_a_share(cumoor, whole, part):
    plans = Machine("root", ["0-3"], [0]).plans(cumoor, 3, CUMOOR_DEVICE_LIMIT=whole)
    assert exported(plans, "CUMOOR_DEVICE_LIMIT") == [part] * 3


def test_logical_devices_on_one_card_share_it(cumoor, reversed_nodes):
    plans = reversed_nodes.plans(cumoor, 3, CUMOOR_DEVICES="1,1,3")
    assert column(plans, "node") == [2, 2, 0]
    assert exported(plans, "CUMOOR_DEVICE_LIMIT") == ["50.0000%", "50.0000%", None]


def test_cores_stay_whole_where_they_divide_unevenly(cumoor, two_sockets):
    plans = two_sockets.plans(cumoor, 3)
    assert column(plans, "cpus") == ["0-5,32-37", "6-10,38-42", "11-15,43-47"]


def test_more_ranks_than_cores(cumoor):
    plans = Machine("root", ["0", "1"], [0, 1]).plans(cumoor, 4)
    assert column(plans, "cpus") == list("0101")
    assert all("too few cores for 4 ranks" in plan["warnings"][0] for plan in plans)


def test_a_node_without_cpus_takes_the_nearest_that_has_some(cumoor):
    machine = Machine("root", ["0-3", "4-7", "", ""], [2, 3])
    machine.distances(2, [40, 20, 10, 40])
    machine.distances(3, [20, 40, 40, 10])
    plans = machine.plans(cumoor, 2)
    assert column(plans, "cpus") == ["4-7", "0-3"] and not any(column(plans, "warnings"))


def test_a_node_without_memory_takes_the_nearest_that_has_some(cumoor, reversed_nodes):
    reversed_nodes.write("sys/devices/system/node/has_memory", "0,2")
    plan = reversed_nodes.plan(cumoor, **torchrun(0, 4))
    assert (plan["cpus"], plan["node"], plan["memory_nodes"]) == ("12-15", 2, "2")


def test_a_cpuset_without_the_gpus_node(cumoor, two_sockets):
    two_sockets.confine("0-7,32-39", mems="0")
    plans = two_sockets.plans(cumoor, 2, CUDA_VISIBLE_DEVICES="0,7")
    assert column(plans, "cpus") == ["0-3,32-35", "4-7,36-39"]
    assert column(plans, "memory_nodes") == ["0", "0"]
    assert not plans[0]["warnings"]
    assert f"{address(7)} is on node 1, where the job has no core" in plans[1]["warnings"][0]


def test_a_lopsided_cpuset_still_gives_each_rank_a_core(cumoor, two_sockets):
    two_sockets.confine("0-7,16")
    plans = two_sockets.plans(cumoor, 8)
    assert disjoint(plans) and plans[4]["cpus"] == "16"


@pytest.mark.parametrize("nodes, warns", [(["0-3"], False), (["0-1", "2-3"], True)])
def test_a_gpu_whose_node_reads_minus_one(cumoor, nodes, warns):
    plans = Machine("root", nodes, [-1, -1]).plans(cumoor, 2)
    assert disjoint(plans) and column(plans, "device") == [0, 1]
    assert column(plans, "node") == column(plans, "memory_nodes") == [None, None]
    assert bool(plans[0]["warnings"]) == warns


def test_a_kernel_without_numa(cumoor):
    machine = Machine("root", ["0-3"], [-1])
    for name in ("online", "has_memory"):
        (machine.root / "sys/devices/system/node" / name).unlink()
    assert column(machine.plans(cumoor, 2), "cpus") == ["0-1", "2-3"]


def test_with_no_launcher_it_binds_to_the_nodes_of_all_its_gpus(cumoor, reversed_nodes):
    plan = reversed_nodes.plan(cumoor, CUDA_VISIBLE_DEVICES="0,2")
    assert (plan["launcher"], plan["devices"]) == (None, 2)
    assert (plan["cpus"], plan["memory_nodes"]) == ("4-7,12-15", "1,3")


def test_several_gpus_to_a_rank(cumoor, reversed_nodes):
    plans = reversed_nodes.plans(cumoor, 2, "--gpus-per-rank", "2")
    assert column(plans, "device") == [0, 2] and column(plans, "cpus") == ["8-15", "0-7"]
    assert column(plans, "memory_nodes") == ["2-3", "0-1"]


@pytest.mark.parametrize("names", ["3,1", f"{uuid(3)},{uuid(1)}", "GPU-3a,1", "3,1,9,0"])
def test_an_ordinal_is_not_a_pci_index(cumoor, reversed_nodes, names):
    plans = reversed_nodes.plans(cumoor, 3, CUDA_VISIBLE_DEVICES=names)
    assert column(plans, "pci") == [address(3), address(1), address(3)]
    assert column(plans, "node") == [0, 2, 0]


def test_ordinals_count_only_the_cards_that_may_be_opened(cumoor, reversed_nodes):
    reversed_nodes.allow([2, 3])
    plans = reversed_nodes.plans(cumoor, 2, CUDA_VISIBLE_DEVICES="0,1")
    assert column(plans, "pci") == [address(2), address(3)]


def test_cuda_is_told_to_count_in_pci_order(cumoor, reversed_nodes):
    assert reversed_nodes.plan(cumoor)["environment"]["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    reversed_nodes.card(0, model="NVIDIA T400")
    assert "different models" in reversed_nodes.plan(cumoor)["warnings"][0]
    env = reversed_nodes.env(CUDA_DEVICE_ORDER="FASTEST_FIRST")
    assert "only the driver knows their order" in cumoor.fails("run", "true", **env)


def test_without_the_drivers_files_the_pci_bus_tells(cumoor):
    machine = Machine("root", ["0-1", "2-3"], [1, 0], driver=False)
    machine.pci("0000:01:00.0", 0, "0x068000")
    machine.pci("0000:02:00.0", 0, "0x030000", vendor="0x1a03", driver="ast")
    machine.pci("0000:03:00.0", 0, "0x030200", driver="vfio-pci")
    assert column(machine.plans(cumoor, 2), "pci") == [address(0), address(1)]


def test_mig_slices_are_devices_of_their_own(cumoor, reversed_nodes):
    names = f"MIG-{uuid(1)}/1/0,MIG-{uuid(1)}/2/0,MIG-0123"
    plans = reversed_nodes.plans(cumoor, 3, "--visible", "only", CUDA_VISIBLE_DEVICES=names)
    assert exported(plans, "CUDA_VISIBLE_DEVICES") == names.split(",")
    assert column(plans, "node") == [2, 2, None] and disjoint(plans)
    assert not any(exported(plans, "CUMOOR_DEVICE_LIMIT"))


@pytest.mark.parametrize(
    "mode, device, names",
    [("all", "2", None), ("first", "0", f"{uuid(0)},3,1,2"), ("only", "0", uuid(0))],
)
def test_the_other_gpus_stay_visible_unless_asked(cumoor, reversed_nodes, mode, device, names):
    env = {"CUDA_VISIBLE_DEVICES": f"3,1,{uuid(0)},2", **torchrun(2, 4)}
    plan = reversed_nodes.plan(cumoor, *(["--visible", mode] if mode != "all" else []), **env)
    assert plan["environment"]["CUMOOR_DEVICE"] == device and plan["pci"] == address(0)
    assert plan["environment"].get("CUDA_VISIBLE_DEVICES") == names


def test_ranks_that_see_only_their_own_gpu(cumoor, two_sockets):
    plans = [
        two_sockets.plan(cumoor, CUDA_VISIBLE_DEVICES=7 - r, SLURM_GPUS_PER_TASK=1, **slurm(r, 8))
        for r in range(8)
    ]
    assert column(plans, "device") == [0] * 8 and column(plans, "node") == [1] * 4 + [0] * 4
    assert disjoint(plans) and all(len(numbers(plan["cpus"])) == 8 for plan in plans)
    assert not any(exported(plans, "CUMOOR_DEVICE_LIMIT"))


@pytest.mark.parametrize("told", [{"SLURM_GPUS_ON_NODE": 4}, {"SLURM_GPUS_PER_TASK": 1}])
def test_ranks_that_see_only_their_own_mig_slice(cumoor, told):
    machine = Machine("root", ["0-7"], [0])
    plans = [
        machine.plan(cumoor, CUDA_VISIBLE_DEVICES=f"MIG-{r}", **told, **slurm(r, 4))
        for r in range(4)
    ]
    assert disjoint(plans) and not any(exported(plans, "CUMOOR_DEVICE_LIMIT"))


def test_ranks_that_slurm_binds_to_gpus_in_pairs(cumoor, reversed_nodes):
    plans = [
        reversed_nodes.plan(
            cumoor, CUDA_VISIBLE_DEVICES=r // 2, SLURM_GPUS_ON_NODE=2, **slurm(r, 4)
        )
        for r in range(4)
    ]
    assert disjoint(plans) and exported(plans, "CUMOOR_DEVICE_LIMIT") == ["50.0000%"] * 4


def cards(plans):
    return [[address(gpu) for gpu in range(8)].index(pci) for pci in column(plans, "pci")]


def closest(cumoor, machine, sockets, *options, listed=True, confined=False):
    """`srun --gpu-bind=closest`, with each task on a core of the socket that `sockets` gives it."""
    cores = [16 * socket + sockets[:task].count(socket) for task, socket in enumerate(sockets)]
    env = {"SLURM_GPUS_ON_NODE": len(machine.gpus)}
    if listed:
        env["SLURMD_TRES_BIND"] = "gres/gpu:verbose,closest"
        env["SLURM_CPU_BIND_TYPE"] = "mask_cpu:"
        env["SLURM_CPU_BIND_LIST"] = ",".join(f"0x{1 << c | 1 << c + 32:020X}" for c in cores)
    plans = []
    for task, core in enumerate(cores):
        near = [gpu for gpu, node in enumerate(machine.gpus) if node == sockets[task]]
        machine.process("self", 50, f"{core},{core + 32}")
        if confined:
            machine.allow(near)
        env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(len(near)) if confined else near))
        plans.append(machine.plan(cumoor, *options, **env, **slurm(task, len(cores))))
    return plans


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("each", [2, 3, 4, 5, 8])
@pytest.mark.parametrize("cyclic", [False, True])
def test_tasks_that_see_their_sockets_gpus_spread_over_them(
    cumoor, two_sockets, listed, each, cyclic
):
    sockets = [0, 1] * each if cyclic else [0] * each + [1] * each
    plans = closest(cumoor, two_sockets, sockets, listed=listed, confined=each % 2)
    used = cards(plans)
    assert column(plans, "node") == sockets and len(set(used)) == min(8, 2 * each)
    halves = ["50.0000%" if used.count(card) == 2 else None for card in used]
    assert exported(plans, "CUMOOR_DEVICE_LIMIT") == halves
    assert cyclic or each != 4 or used == list(range(8))


@pytest.mark.parametrize("seed", range(8))
def test_closest_with_any_order_of_tasks_and_unlike_sockets(cumoor, seed):
    rng = random.Random(seed)
    gpus = [0, 1, *rng.choices([0, 1], k=6)]
    machine = Machine("root", ["0-15,32-47", "16-31,48-63"], gpus, threads=32)
    plans = closest(cumoor, machine, rng.sample(gpus, 8), confined=seed % 2)
    assert sorted(cards(plans)) == list(range(8))
    assert not any(exported(plans, "CUMOOR_DEVICE_LIMIT") + column(plans, "warnings"))


@pytest.mark.parametrize(
    "kind, entries",
    [
        ("map_cpu:", "0,16,5,20"),
        ("map_ldom:", "0,2,1,3"),
        ("mask_ldom:", "0x1,0xC,0x2,0x8"),
        ("cores,mask_cpu:", "0x1,0x10000,0x100,0x1000000"),
    ],
)
def test_closest_where_a_socket_has_nodes_without_gpus(cumoor, kind, entries):
    machine = Machine("root", ["0-7", "8-15", "16-23", "24-31"], [1, 1, 3, 3])
    for node in range(4):
        machine.distances(node, [12 if node // 2 == other // 2 else 32 for other in range(4)])
    env = {"SLURM_CPU_BIND_TYPE": kind, "SLURM_CPU_BIND_LIST": entries, "SLURM_GPUS_ON_NODE": 4}
    plans = [
        machine.plan(cumoor, CUDA_VISIBLE_DEVICES=["0,1", "2,3"][r % 2], **env, **slurm(r, 4))
        for r in range(4)
    ]
    assert cards(plans) == [0, 2, 1, 3]


def test_closest_where_slurm_knows_of_sockets_that_the_kernel_does_not(cumoor):
    machine = Machine("root", ["0-3"], [0] * 4)
    env = {"SLURM_CPU_BIND_LIST": "0x1,0x4,0x2,0x8", "SLURM_GPUS_ON_NODE": 4}
    plans = [
        machine.plan(cumoor, CUDA_VISIBLE_DEVICES=["0,1", "2,3"][r % 2], **env, **slurm(r, 4))
        for r in range(4)
    ]
    assert sorted(cards(plans)) == [0, 1, 2, 3] and not any(exported(plans, "CUMOOR_DEVICE_LIMIT"))


def test_several_gpus_to_each_task_of_a_socket(cumoor, two_sockets):
    plans = closest(cumoor, two_sockets, [0, 1, 0, 1], "--gpus-per-rank=2")
    assert cards(plans) == [0, 4, 2, 6] and column(plans, "devices") == [2] * 4
    assert column(closest(cumoor, two_sockets, [0, 1]), "devices") == [4, 4]


@pytest.mark.parametrize(
    "binding, lists, used, limits",
    [
        ("gpu:map_gpu:0*3,1", "0 0 0 1", [0, 0, 0, 1], ["33.3333%"] * 3 + [None]),
        ("gres/gpu:map:1,0+gres/nic:closest", "1 0 1", [1, 0, 1], ["50.0000%", None, "50.0000%"]),
        ("gres/gpu:mask_gpu:0x3,c,c,3", "0,1 2,3 2,3 0,1", [0, 2, 3, 1], [None] * 4),
    ],
)
def test_slurms_maps_and_masks_tell_who_shares(cumoor, two_sockets, binding, lists, used, limits):
    env = {"SLURMD_TRES_BIND": binding, "SLURM_GPUS_ON_NODE": 4}
    plans = [
        two_sockets.plan(cumoor, CUDA_VISIBLE_DEVICES=names, **env, **slurm(task, len(used)))
        for task, names in enumerate(lists.split())
    ]
    assert cards(plans) == used and exported(plans, "CUMOOR_DEVICE_LIMIT") == limits
    assert disjoint(plans)


def virtual(cumoor, machine, names, first=0, **more):
    """`torchrun --virtual-local-rank`, on the machine whose ranks start at `first`."""
    env = {**torchrun(0, len(names)), "TORCHELASTIC_RUN_ID": "none", **more}
    return [
        machine.plan(cumoor, **{**env, "RANK": first + i}, CUDA_VISIBLE_DEVICES=name)
        for i, name in enumerate(names)
    ]


@pytest.mark.parametrize("launchers", [None, "A=b", "CUDA_VISIBLE_DEVICES=0,1,2,3,4,5,6,7"])
@pytest.mark.parametrize("ranks", [2, 8])
def test_virtual_local_ranks_get_what_real_ones_do(cumoor, two_sockets, launchers, ranks):
    if launchers:
        two_sockets.launcher_has(launchers)
    plans = virtual(cumoor, two_sockets, range(ranks), ranks, WORLD_SIZE=2 * ranks)
    real = two_sockets.plans(cumoor, ranks)
    assert all(column(plans, key) == column(real, key) for key in ("local_rank", "pci", "cpus"))
    assert not any(column(plans, "device") + exported(plans, "CUMOOR_DEVICE_LIMIT"))


def test_slurms_binding_is_not_about_an_inner_launchers_ranks(cumoor, two_sockets):
    plans = virtual(cumoor, two_sockets, range(4), SLURMD_TRES_BIND="gpu:mask_gpu:f", **slurm(0, 1))
    assert not any(exported(plans, "CUMOOR_DEVICE_LIMIT"))


def test_virtual_local_ranks_on_unlike_machines(cumoor, two_sockets):
    two_sockets.launcher_has("CUDA_VISIBLE_DEVICES=6, 2,5")
    plans = virtual(cumoor, two_sockets, [6, 2, 5], 4, WORLD_SIZE=7, GROUP_WORLD_SIZE=2)
    assert column(plans, "local_rank") == [0, 1, 2] and disjoint(plans)


def test_virtual_local_ranks_that_are_given_a_card_twice(cumoor, two_sockets):
    two_sockets.launcher_has("CUDA_VISIBLE_DEVICES=0,0,1,1")
    plans = virtual(cumoor, two_sockets, [0, 0, 1, 1])
    assert exported(plans, "CUMOOR_DEVICE_LIMIT") == ["50.0000%"] * 4 and disjoint(plans)


def test_ranks_that_inherit_one_gpu_share_it(cumoor, two_sockets):
    two_sockets.launcher_has("CUDA_VISIBLE_DEVICES=0")
    plans = two_sockets.plans(cumoor, 4, CUDA_VISIBLE_DEVICES=0, TORCHELASTIC_RUN_ID="none")
    assert exported(plans, "CUMOOR_DEVICE_LIMIT") == ["25.0000%"] * 4 and disjoint(plans)


@pytest.mark.parametrize("ranks, limit", [(4, None), (8, "50.0000%")])
def test_ranks_that_a_script_shows_one_gpu_each(cumoor, reversed_nodes, ranks, limit):
    reversed_nodes.launcher_has("A=b")
    plans = [
        reversed_nodes.plan(cumoor, CUDA_VISIBLE_DEVICES=3 - r % 4, **torchrun(r, ranks))
        for r in range(ranks)
    ]
    assert exported(plans, "CUMOOR_DEVICE_LIMIT") == [limit] * ranks


def test_a_script_that_makes_every_local_rank_0(cumoor, two_sockets):
    env = {"LOCAL_RANK": 0, "WORLD_SIZE": 8, "SLURM_GPUS_PER_TASK": 1}
    plans = [
        two_sockets.plan(cumoor, CUDA_VISIBLE_DEVICES=r, RANK=r, **env, **slurm(r, 8))
        for r in range(8)
    ]
    assert column(plans, "local_rank") == list(range(8)) and disjoint(plans)


SLICES = "MIG-a,MIG-b,MIG-c"


@pytest.mark.parametrize(
    "version, instances, apart",
    [
        ("x86_64 Kernel Module  565.57.01", 1, True),
        ("Open Kernel Module for aarch64  570.86.15", 1, False),
        ("x86_64 Kernel Module  580.95.05", 2, True),
        (None, 1, True),
    ],
)
def test_each_rank_can_reach_its_mig_slice(cumoor, version, instances, apart):
    machine = Machine("root", ["0-7"], [0])
    if version:
        machine.write("proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX {version}  Thu Oct")
    for instance in range(instances):
        machine.write(f"proc/driver/nvidia/capabilities/gpu0/mig/gi1/ci{instance}/access", "")
    plans = machine.plans(cumoor, 3, CUDA_VISIBLE_DEVICES=SLICES)
    assert exported(plans, "CUDA_VISIBLE_DEVICES") == (SLICES.split(",") if apart else [None] * 3)
    assert exported(plans, "CUMOOR_DEVICE") == list("000" if apart else "012")
    assert not any(exported(plans, "CUMOOR_DEVICE_LIMIT")) and disjoint(plans)


def test_an_outer_rank_keeps_its_mig_slices_for_the_inner_ones(cumoor):
    machine = Machine("root", ["0-7"], [0])
    outer = machine.plan(cumoor, CUDA_VISIBLE_DEVICES=SLICES, **slurm(0, 1))["environment"]
    plans = machine.plans(cumoor, 3, CUDA_VISIBLE_DEVICES=SLICES, **slurm(0, 1), **outer)
    assert exported(plans, "CUDA_VISIBLE_DEVICES") == SLICES.split(",")
    several = machine.plan(cumoor, "--gpus-per-rank=2", CUDA_VISIBLE_DEVICES=SLICES)
    assert "only the first of its MIG slices" in several["warnings"][0]


def test_a_warning_has_no_control_characters(cumoor, two_sockets):
    plan = two_sockets.plan(cumoor, CUDA_VISIBLE_DEVICES="MIG-\x1b[2J")
    assert r"GPU MIG-\x1b[2J is unknown" in plan["warnings"][0]


@pytest.mark.parametrize("wrapped", [False, True])
def test_the_launchers_binding_is_kept(cumoor, two_sockets, wrapped):
    two_sockets.process("self", 60 if wrapped else 50, "2-3")
    two_sockets.process(60, 50, "2-3")
    two_sockets.write("proc/60/environ", "A=b\0RANK=7\0")
    plan = two_sockets.plan(cumoor, **torchrun(7, 8))
    assert (plan["cpus"], plan["cpus_kept"], plan["memory_nodes"]) == ("2-3", True, None)
    assert "torchrun bound this rank to CPUs 2-3" in plan["warnings"][0]


@pytest.mark.parametrize("masks, cpus", [("0x0F,0x0F", "2-3"), ("0xF0,0x0F", "0-3")])
def test_one_slurm_mask_for_all_tasks_is_no_binding(cumoor, two_sockets, masks, cpus):
    two_sockets.process("self", 50, "0-3")
    assert two_sockets.plan(cumoor, SLURM_CPU_BIND_LIST=masks, **slurm(1, 2))["cpus"] == cpus


# Innermost first. Each says: rank 9 of 12, the second of three on its machine.
LAUNCHERS = {
    "torchrun": "RANK=9 WORLD_SIZE=12 LOCAL_RANK=1 LOCAL_WORLD_SIZE=3",
    "openmpi": "OMPI_COMM_WORLD_RANK=9 OMPI_COMM_WORLD_SIZE=12 OMPI_COMM_WORLD_LOCAL_RANK=1 "
    "OMPI_COMM_WORLD_LOCAL_SIZE=3",
    "mpich": "PMI_RANK=9 PMI_SIZE=12 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=3",
    "pals": "PALS_RANKID=9 PMI_RANK=9 PMI_SIZE=12 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=3",
    "jsrun": "JSM_NAMESPACE_RANK=9 JSM_NAMESPACE_SIZE=12 JSM_NAMESPACE_LOCAL_RANK=1 "
    "JSM_NAMESPACE_LOCAL_SIZE=3",
    "flux": "FLUX_TASK_RANK=9 FLUX_JOB_SIZE=12 FLUX_TASK_LOCAL_ID=1 FLUX_JOB_NNODES=4",
    "slurm": "SLURM_PROCID=9 SLURM_NTASKS=12 SLURM_LOCALID=1 SLURM_NODEID=2 "
    "SLURM_STEP_TASKS_PER_NODE=4(x2),3,1 PMI_RANK=9",
}


def variables(text):
    return dict(word.split("=") for word in text.split())


def place(plan):
    return [plan[key] for key in ("launcher", "rank", "ranks", "local_rank", "local_ranks")]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_innermost_launcher_decides(cumoor, reversed_nodes, launcher):
    plan = reversed_nodes.plan(cumoor, **{**slurm(0, 1), **variables(LAUNCHERS[launcher])})
    assert place(plan) == [launcher, 9, 12, 1, 3]
    assert (plan["job"], plan["device"]) == ("7", 1)


def test_ranks_that_a_script_copied_get_the_originals_count(cumoor, reversed_nodes):
    plan = reversed_nodes.plan(cumoor, RANK=1, LOCAL_RANK=1, **slurm(1, 6))
    assert place(plan) == ["slurm", 1, 6, 1, 6]


def test_a_script_that_copied_the_count_too_is_no_inner_launcher(cumoor, two_sockets):
    first = two_sockets.plan(cumoor, **slurm(1, 2))
    two_sockets.confine(first["cpus"])
    env = {**slurm(1, 2), **torchrun(1, 2), **first["environment"]}
    second = two_sockets.plan(cumoor, **env)
    assert second["cpus"] == first["cpus"] and "CUMOOR_PINNED_LIMIT" not in second["environment"]
    assert two_sockets.plan(cumoor, **env, TORCHELASTIC_RUN_ID="none")["launcher"] == "torchrun"


def test_the_first_worker_of_a_task_is_no_copy_of_it(cumoor, reversed_nodes):
    plan = reversed_nodes.plan(cumoor, RANK=0, LOCAL_RANK=0, WORLD_SIZE=4, **slurm(0, 1))
    assert place(plan) == ["torchrun", 0, 4, 0, None] and plan["devices"] == 1


def test_a_launcher_that_gives_no_count(cumoor, reversed_nodes):
    plan = reversed_nodes.plan(cumoor, RANK=2, LOCAL_RANK=2)
    assert plan["device"] == 2 and "assuming 4" in plan["warnings"][0]


def test_a_batch_script_is_no_rank(cumoor, reversed_nodes):
    plan = reversed_nodes.plan(
        cumoor, **{**slurm(0, 4), "SLURM_STEP_ID": None}, ENVIRONMENT="BATCH"
    )
    assert place(plan) == [None, 0, 1, 0, 1] and plan["devices"] == 4


def test_an_inner_launcher_divides_the_outer_ranks_share(cumoor, two_sockets):
    outer = two_sockets.plan(cumoor, "--gpus-per-rank=4", "--pinned-limit=16G", **slurm(1, 2))
    two_sockets.confine(outer["cpus"])
    plans = two_sockets.plans(cumoor, 4, **slurm(1, 2), **outer["environment"])
    assert column(plans, "device") == [4, 5, 6, 7] and disjoint(plans)
    assert exported(plans, "CUMOOR_PINNED_LIMIT") == [str(2 * GIB)] * 4


def test_inner_ranks_cannot_each_have_all_of_the_outer_ranks_gpus(cumoor, two_sockets):
    outer = two_sockets.plan(cumoor, "--gpus-per-rank=4", **slurm(1, 2))["environment"]
    env = two_sockets.env(**slurm(1, 2), **torchrun(0, 2), **outer)
    assert "cannot have 4 GPU(s) each" in cumoor.fails("run", "--gpus-per-rank=4", "true", **env)


def test_a_job_that_a_rank_submits_is_planned_afresh(cumoor, reversed_nodes):
    inherited = reversed_nodes.plan(cumoor, **slurm(1, 4))["environment"]
    plans = [
        reversed_nodes.plan(cumoor, **{**slurm(rank, 4), "SLURM_JOB_ID": 70}, **inherited)
        for rank in range(4)
    ]
    assert column(plans, "device") == [0, 1, 2, 3] and disjoint(plans)


@pytest.mark.parametrize("options", [[], ["--device-limit=60G", "--pinned-limit=16G"]])
def test_a_job_that_a_rank_submits_divides_the_whole_limits(cumoor, reversed_nodes, options):
    def limits(ranks, job, *options, **env):
        env = {**env, **slurm(0, ranks), "SLURM_JOB_ID": job}
        env |= reversed_nodes.plan(cumoor, *options, **env)["environment"]
        return env, (env.get("CUMOOR_DEVICE_LIMIT") or "100%", env.get("CUMOOR_PINNED_LIMIT") or "")

    env, first = limits(8, 1, *options)
    env |= reversed_nodes.plan(cumoor, **env, **torchrun(1, 2))["environment"]
    assert limits(8, 2, **limits(8, 3, **env)[0])[1] == first
    assert limits(1, 2, **env)[1] == limits(1, 1, *options)[1]
    assert limits(8, 2, **{**env, "CUMOOR_PINNED_LIMIT": "8G"})[1] == (first[0], str(GIB))


@pytest.mark.parametrize("mode", ["all", "first", "only"])
def test_planning_twice_divides_once(cumoor, reversed_nodes, mode):
    first = reversed_nodes.plan(cumoor, "--visible", mode, **torchrun(5, 8))
    reversed_nodes.confine(first["cpus"])
    second = reversed_nodes.plan(cumoor, **torchrun(5, 8), **first["environment"])
    assert all(first[key] == second[key] for key in ("device", "pci", "cpus", "node"))
    assert second["environment"].items() <= first["environment"].items()


@pytest.mark.parametrize("mode", ["all", "only"])
def test_a_second_plan_divides_the_limits_that_its_options_give(cumoor, reversed_nodes, mode):
    first = reversed_nodes.plan(cumoor, "--visible", mode, **slurm(5, 8))["environment"]
    assert first["CUMOOR_DEVICE_LIMIT"] == "50.0000%"
    options = "--device-limit=50%", "--pinned-limit=8G"
    second = reversed_nodes.plan(cumoor, *options, **slurm(5, 8), **first)["environment"]
    assert (second["CUMOOR_DEVICE_LIMIT"], second["CUMOOR_PINNED_LIMIT"]) == ("25%", str(GIB))
    assert second["CUMOOR_PLANNED"] == first["CUMOOR_PLANNED"]


def test_a_second_plan_divides_a_variable_that_was_set_since(cumoor, reversed_nodes):
    first = reversed_nodes.plan(cumoor, **slurm(5, 8))["environment"]
    second = reversed_nodes.plan(cumoor, **slurm(5, 8), **{**first, "CUMOOR_PINNED_LIMIT": "8G"})
    assert second["environment"]["CUMOOR_PINNED_LIMIT"] == str(GIB)
    assert "CUMOOR_DEVICE_LIMIT" not in second["environment"]


@pytest.mark.parametrize("name", ["CUMOOR_DEVICE_LIMIT", "CUMOOR_PINNED_LIMIT"])
def test_a_part_of_a_default_stays_known_as_one_in_an_inner_launcher(cumoor, name):
    machine = Machine("root", ["0-3"], [0])
    for options, whole in ([], ""), (["--device-limit=100%", "--pinned-limit=100%"], "100%"):
        outer = machine.plan(cumoor, *options, **slurm(1, 2))["environment"]
        inner = machine.plan(cumoor, **slurm(1, 2), **torchrun(0, 2), **outer)["environment"]
        assert inner[name] != outer[name] and inner[f"{name}_ORIGIN"] == f"{inner[name]}/{whole}"


def test_a_program_that_sets_the_same_amount_as_its_part_has_set_a_limit(cumoor):
    machine = Machine("root", ["0-3"], [0])
    env = {**slurm(1, 2), **machine.plan(cumoor, **slurm(1, 2))["environment"], **torchrun(0, 2)}
    option = f"--device-limit={env['CUMOOR_DEVICE_LIMIT']}"
    by_variable = machine.plan(cumoor, **{**env, "CUMOOR_DEVICE_LIMIT": "50%"})["environment"]
    by_override = machine.plan(cumoor, option, **env)["environment"]
    assert by_variable["CUMOOR_DEVICE_LIMIT_ORIGIN"] == "25%/50%"
    assert by_override["CUMOOR_DEVICE_LIMIT_ORIGIN"] == "25%/50.0000%"


def test_a_second_plan_cannot_add_gpus(cumoor, reversed_nodes):
    first = reversed_nodes.plan(cumoor, **slurm(1, 2))["environment"]
    env = reversed_nodes.env(**slurm(1, 2), **first)
    assert "an earlier plan gave it 1" in cumoor.fails("run", "--gpus-per-rank=2", "true", **env)


@pytest.mark.parametrize(
    "options, env, cause",
    [
        ("--gpus-per-rank 3", torchrun(0, 2), "2 rank(s) cannot have 3 GPU(s) each: there are 4"),
        ("", {"CUDA_VISIBLE_DEVICES": "GPU-f00"}, 'CUDA_VISIBLE_DEVICES is "GPU-f00"'),
        ("", {"CUDA_VISIBLE_DEVICES": "4"}, "none of the 4 GPU(s)"),
        ("--visible first", {"CUDA_VISIBLE_DEVICES": ""}, "there is no GPU"),
        ("--visible only", {"CUMOOR_DEVICES": "0,0"}, "while CUMOOR_DEVICES"),
        ("", {"CUMOOR_DEVICES": "4"}, "CUMOOR_DEVICES names device 4"),
        ("", {"CUMOOR_PINNED_LIMIT": "lots"}, "CUMOOR_PINNED_LIMIT"),
        ("", {**torchrun(0, 2), "LOCAL_RANK": "one"}, 'LOCAL_RANK: "one"'),
        ("", {**torchrun(0, 2), "LOCAL_RANK": 2}, "LOCAL_RANK is 2"),
        ("", torchrun(2, 2), "WORLD_SIZE is only 2"),
        ("", torchrun(0, 2**31 - 1), "more than 4096 ranks"),
    ],
)
def test_a_plan_that_cannot_be_met_names_the_cause(cumoor, reversed_nodes, options, env, cause):
    assert cause in cumoor.fails("run", *options.split(), "echo", **reversed_nodes.env(**env))


@pytest.mark.parametrize("seed", range(25))
def test_on_any_machine_ranks_get_whole_cores_of_their_own(cumoor, seed):
    rng = random.Random(seed)
    nodes = [f"{n}-{n + 3},{n + 16}-{n + 19}" for n in range(0, 16, 4)] + [""]
    gpus = [rng.randrange(-1, len(nodes)) for _ in range(rng.randint(1, 8))]
    machine = Machine("root", nodes, gpus, threads=16)
    cores = rng.sample(range(16), rng.randint(1, 16))
    allowed = {*cores, *(core + 16 for core in cores)}
    machine.confine(",".join(map(str, allowed)))
    plans = machine.plans(cumoor, rng.randint(1, len(cores)))
    assert disjoint(plans)
    for cpus in map(numbers, column(plans, "cpus")):
        assert cpus <= allowed and cpus == {cpu ^ 16 for cpu in cpus}
