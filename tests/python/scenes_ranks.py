# SPDX-License-Identifier: MIT
"""Distributed checkpoints over Gloo. Each rank is a fork of a scene, which never starts cumoor."""

import ctypes
import itertools
import os
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from datetime import timedelta

import pytest
import torch
import torch._dynamo  # noqa: F401 (or each rank's optimizer would import it)
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from cumoor.torch import save_state
from cumoor.torch.distributed import CheckpointReader, CheckpointWriter
from scenes import setup
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch_files import assert_alike, damage, facts

DEVICE = "cuda" if os.environ.get("CUMOOR_PLATFORM") == "cuda" else "cpu"
KEPT, REPLACED = 10, 11  # what has become of the previous checkpoint
scene = setup(install=False, GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1")


def be_rank(work, rank, ranks, store):
    try:
        warnings.simplefilter("ignore")
        torch.set_num_threads(1)
        dist.init_process_group(
            "gloo", f"file://{store}", timedelta(seconds=60), world_size=ranks, rank=rank
        )
        work()
        dist.barrier()
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def statuses(ranks, work):
    store, pids = tempfile.mktemp(dir=os.getcwd()), []
    for rank in range(ranks):
        if not (pid := os.fork()):
            status = be_rank(work, rank, ranks, store)
            sys.stderr.flush()
            os._exit(status)
        pids.append(pid)
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]


def on(ranks, work):
    assert statuses(ranks, work) == [0] * ranks


def enter_a_folder():
    os.chdir(tempfile.mkdtemp(dir=sys.argv[2]))


def save(state, path="out", **more):
    dcp.save(state, storage_writer=CheckpointWriter(path), **more)


def save_and_wait(state, path="out", **more):
    dcp.async_save(state, storage_writer=CheckpointWriter(path), **more).result()


def load(state, path="out"):
    dcp.load(state, storage_reader=CheckpointReader(path))
    return state


class Job:
    """FSDP and AdamW. Only rank 0's batch counts, so the sums are exact on any number of ranks."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        layers = torch.nn.Linear(8, 7), torch.nn.Dropout(), torch.nn.Linear(7, 1)
        self.model = torch.nn.Sequential(*layers)
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for module in layers[0], self.model:
            fully_shard(module, mesh=mesh)
            module.set_gradient_divide_factor(1)
            module.set_force_sum_reduction_for_comms(True)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.1)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer, 1, 0.5)

    def train(self):
        for _ in range(2):
            loss = self.model(torch.randn(5, 8)).square().sum()
            (loss * (dist.get_rank() == 0)).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.scheduler.step()

    def state_dict(self):
        model, optimizer = get_state_dict(self.model, self.optimizer)
        rest = {"scheduler": self.scheduler.state_dict(), "random": torch.get_rng_state()}
        return {"model": model, "optimizer": optimizer, **rest}

    def load_state_dict(self, state):
        parts = {"model_state_dict": state["model"], "optim_state_dict": state["optimizer"]}
        set_state_dict(self.model, self.optimizer, **parts)
        self.scheduler.load_state_dict(state["scheduler"])
        torch.set_rng_state(state["random"])

    def whole(self):
        def gather(one):
            return (one.full_tensor() if isinstance(one, DTensor) else one).clone()

        return torch.utils._pytree.tree_map_only(torch.Tensor, gather, self.state_dict())


@scene
def scene_a_job_restarts_on_fewer_and_on_more_ranks_with_the_same_bits():
    def first():
        job = Job(1)
        job.train()
        save({"job": job}, "waited")
        pending = dcp.async_save(
            {"job": job},
            storage_writer=CheckpointWriter("background"),
            process_group=dist.new_group(backend="gloo"),
        )
        saved = job.whole()
        job.train()
        ended = job.whole()
        pending.result()
        if not dist.get_rank():
            torch.save([saved, ended], "expected")

    def again():
        saved, ended = torch.load("expected")
        for path in "waited", "background":
            job = Job(2)
            load({"job": job}, path)
            assert_alike(job.whole(), saved)
            job.train()
            assert_alike(job.whole(), ended)

    enter_a_folder()
    on(2, first)
    on(1, again)
    on(3, again)


SHAPES = {"uneven": (5, 7), "thin": (1, 2), "empty": (0, 4), "cube": (3, 4, 5)}


def spread(mesh, placements, seed, dtype=torch.float32):
    torch.manual_seed(seed)
    whole = {name: torch.randn(shape).to(dtype) for name, shape in SHAPES.items()}
    return {
        name: distribute_tensor(one, mesh, placements, src_data_rank=None)
        for name, one in whole.items()
    }


def assert_same_shards(found, expected):
    for name, one in expected.items():
        assert facts(found[name].to_local()) == facts(one.to_local()), name


@scene
def scene_any_sharding_loads_any_other():
    def work():
        line, grid = init_device_mesh(DEVICE, (4,)), init_device_mesh(DEVICE, (2, 2))
        ways = [(line, [Shard(0)]), (line, [Shard(1)]), (line, [Replicate()])]
        ways += [(grid, [Shard(0), Shard(1)]), (grid, [Replicate(), Shard(0)])]
        for way, writer in zip(ways, itertools.cycle([save, save_and_wait]), strict=False):
            writer(spread(*way, 1))
            for other in ways:
                assert_same_shards(load(spread(*other, 2)), spread(*other, 1))
        narrow = spread(*ways[1], 2, torch.bfloat16)
        assert_same_shards(load(narrow), spread(*ways[1], 1, torch.bfloat16))
        with pytest.raises(ValueError, match="'x' is a DTensor.*CheckpointWriter"):
            save_state({"x": narrow["thin"]}, "single")

    enter_a_folder()
    on(4, work)


@scene
def scene_sharded_tensors_and_what_only_some_ranks_have():
    def work():
        rank = dist.get_rank()
        rows = sharded_tensor.zeros(ChunkShardingSpec(0, ["rank:0/cpu", "rank:1/cpu"] * 2), 8, 6)
        whole = torch.arange(48.0).view(8, 6)
        for shard in rows.local_shards():
            shard.tensor.copy_(whole[shard.metadata.shard_offsets[0] :][:2])
        state = {"rows": rows, "same": torch.ones(1 << 18), f"own{rank}": [rank, bytes(rank)]}
        pending = dcp.async_save(state, storage_writer=CheckpointWriter("out"))
        for shard in rows.local_shards():
            shard.tensor.zero_()
        pending.result()
        assert sum(one.stat().st_size for one in os.scandir("out")) < 1.1 * state["same"].nbytes
        found = load({"rows": torch.zeros(8, 6), "own0": None, "own1": None})
        assert_alike(found, {"rows": whole, "own0": [0, b""], "own1": [1, b"\0"]})

        save({"alone": rank} if rank else {})
        assert load({"alone": 0}) == {"alone": 1}
        save({"rank": rank}, f"rank{rank}", no_dist=True)
        assert load({"rank": None}, f"rank{rank}") == {"rank": rank}

    enter_a_folder()
    on(2, work)


@scene
def scene_a_planner_may_cache_its_plans():
    def work():
        mesh = init_device_mesh("cpu", (2,))
        for step in range(4):
            more = {"new": step} if step > 1 and dist.get_rank() else {}
            planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
            save({**spread(mesh, [Shard(0)], step), **more}, f"out{step % 2}", planner=planner)
            found = load(spread(mesh, [Shard(1)], 9), f"out{step % 2}")
            assert_same_shards(found, spread(mesh, [Shard(1)], step))

    enter_a_folder()
    on(2, work)


@scene
def scene_a_save_may_run_in_another_process():
    def work():
        state = spread(init_device_mesh(DEVICE, (1,)), [Shard(0)], 1) | {"step": 1}
        save_and_wait(state, async_checkpointer_type=AsyncCheckpointerType.PROCESS)
        found = load({"cube": torch.zeros(SHAPES["cube"]), "step": 0})
        assert facts(found["cube"]) == facts(state["cube"].to_local()) and found["step"] == 1

    enter_a_folder()
    on(1, work)


def numbered(step):
    local = torch.full([2, 3], float(step))
    return {"x": DTensor.from_local(local, init_device_mesh("cpu", (2,)), [Shard(0)]), "step": step}


def step_in(path):
    found = {"x": torch.zeros(4, 3), "step": None}
    dcp.load(found, storage_reader=CheckpointReader(path), no_dist=True)
    assert (found["x"] == found["step"]).all()
    return found["step"]


@scene
def scene_an_error_on_one_rank_reaches_all_and_loses_nothing():
    def fails(words, ranks, call, *args, **more):
        with pytest.raises(dcp.CheckpointException, match=words) as raised:
            call(*args, **more)
        assert list(raised.value.failures) == ranks

    def work():
        rank = dist.get_rank()
        save(numbered(1))
        for writer in save, save_and_wait:
            bad = {"bad": torch.eye(2).to_sparse()} if rank else {}
            fails("'bad' is a sparse", [1], writer, numbered(2) | bad)
        fails("rank 1 has not saved", [0], save, numbered(2), ["out", "elsewhere"][rank])
        with pytest.raises(ValueError, match="use_collectives"):
            save(numbered(2), use_collectives=False)
        fails('"x"', [0], save, numbered(2), f"gap{rank}", no_dist=True)
        assert step_in("out") == 1
        fails("No such file", [1], load, numbered(0), ["out", "none"][rank])

        for place in range(2):
            save(numbered(3), f"{place}/out")
        os.chdir(str(rank))
        fails("not the same checkpoint for all ranks", [0], load, numbered(0))
        os.chdir("..")

        save(numbered(4))
        if not rank:
            damage("out", "x")
        dist.barrier()
        with pytest.raises(dcp.CheckpointException, match='out/.*"x') as raised:
            load(numbered(0))
        assert len(raised.value.failures) == 1

    enter_a_folder()
    on(2, work)


class Stepping(CheckpointWriter):
    """It may also be killed before and after each of the calls that the collectives separate."""


def stepping(method):
    def call(*args, **kwargs):
        ctypes.CDLL(None).step()
        result = method(*args, **kwargs)
        ctypes.CDLL(None).step()
        return result

    return call


for name in "prepare_local_plan", "prepare_global_plan", "write_data", "finish":
    setattr(Stepping, name, stepping(getattr(CheckpointWriter, name)))


def kill_at_each_step(victim):
    """The survivor checks the folder, and that it can save over what the kill has left."""

    def work():
        state = numbered(2)
        kill_at = ctypes.c_int.in_dll(ctypes.CDLL(None), "kill_at")
        kill_at.value = turn if dist.get_rank() == victim else 0
        try:
            dcp.save(state, storage_writer=Stepping("out"))
        except RuntimeError:  # Gloo has lost its peer
            found = step_in("out")
        else:
            os._exit(REPLACED if step_in("out") == 2 else 1)
        save({"x": torch.full([4, 3], 3.0), "step": 3}, no_dist=True)
        assert step_in("out") == 3
        os._exit({1: KEPT, 2: REPLACED}[found])

    enter_a_folder()
    on(2, lambda: save(numbered(1), "previous"))
    outcomes = []
    for turn in itertools.count(1):
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("previous", "out")
        ends = statuses(2, work)
        if ends[victim] != -signal.SIGKILL:
            break
        assert ends[1 - victim] in (KEPT, REPLACED), turn
        outcomes.append(ends[1 - victim])
    assert ends == [REPLACED] * 2
    print(len(outcomes), "kills:", outcomes)
    return outcomes


@scene
def scene_the_coordinator_is_killed_at_each_step():
    outcomes = kill_at_each_step(0)
    assert outcomes.count(KEPT) > 20 and REPLACED in outcomes and outcomes == sorted(outcomes)


@scene
def scene_another_rank_is_killed_at_each_step():
    outcomes = kill_at_each_step(1)
    assert outcomes.count(KEPT) > 8 and REPLACED not in outcomes
