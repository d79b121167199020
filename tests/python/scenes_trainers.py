# SPDX-License-Identifier: MIT
"""Lightning's plug-in, and the manual's recipe for transformers' Trainer."""

import os
import pickle
import runpy
import threading
from pathlib import Path
from unittest import mock

import cumoor
import lightning
import pytest
import pytorch_lightning
import torch
import transformers
from cumoor.torch import load_state, state
from cumoor.torch.lightning import CheckpointIO
from scenes_ranks import DEVICE, enter_a_folder, scene
from torch_files import Trap, assert_alike, damage

RECIPE = Path(__file__).absolute().parents[2] / "Documentation/examples/trainer.py"
WEIGHT = "transformer.wpe.weight"


def model_class(package):
    class Model(package.LightningModule):
        def __init__(self, width=4):
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(3, width)

        def training_step(self, batch, number):
            return self.layer(batch).square().sum()

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), lr=0.1)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    return Model


def fit(package, epochs, plugin, folder, **more):
    torch.manual_seed(0)
    model, batches = model_class(package)(5), torch.utils.data.DataLoader(torch.randn(4, 3), 2)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = package.Trainer(
        accelerator=DEVICE, max_epochs=epochs, plugins=plugin, default_root_dir=folder, **quiet
    )
    trainer.fit(model, batches, **more)
    return model.state_dict(), trainer.checkpoint_callback.best_model_path


@scene
def scene_lightning_resumes_with_the_same_bits():
    enter_a_folder()
    expected, _ = fit(lightning, 4, None, "whole")
    _, theirs = fit(lightning, 2, None, "theirs")
    for package, background in (lightning.pytorch, False), (pytorch_lightning, True):
        plugin = pickle.loads(pickle.dumps(CheckpointIO(background=background)))
        _, path = fit(package, 2, plugin, package.__name__)
        assert os.listdir(os.path.dirname(path)) == [os.path.basename(path)]
        assert_alike(load_state(path)["state_dict"], torch.load(theirs)["state_dict"])
        for start in path, theirs:
            assert_alike(fit(package, 4, plugin, "later", ckpt_path=start)[0], expected)
            model = model_class(package).load_from_checkpoint(start)
            assert model.hparams.width == 5 and model.device.type == DEVICE
        command = mock.MagicMock()  # parsing a real command line needs another package
        command.config.__getitem__.return_value = {"ckpt_path": path}
        package.cli.LightningCLI._parse_ckpt_path(command)
        assert "'width': 5" in str(command.parser.parse_object.call_args)
        for place in "meta", {"cpu": "cpu", "cuda:0": "cpu"}:
            found = plugin.load_checkpoint(path, place)["state_dict"]["layer.bias"]
            assert found.device.type == ("meta" if place == "meta" else "cpu")
        damage(path, "state_dict.layer.weight")
        with pytest.raises(cumoor.Error, match="layer.weight"):
            model_class(package).load_from_checkpoint(path)


@scene
def scene_fabric_and_the_rest_of_the_plug_ins_contract():
    enter_a_folder()
    plugin = CheckpointIO()
    fabric = lightning.Fabric(accelerator=DEVICE, devices=1, plugins=plugin)
    saved, loaded = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    fabric.save("new/folder/a.ckpt", {"model": saved, "step": 3})
    assert fabric.load("new/folder/a.ckpt", {"model": loaded}) == {"step": 3}
    assert_alike(loaded.state_dict(), saved.state_dict())
    with pytest.raises(FileNotFoundError):
        plugin.load_checkpoint("none")
    with pytest.raises(TypeError, match="storage_options"):
        plugin.save_checkpoint({}, "a", storage_options={})
    plugin.save_checkpoint({"step": 1}, "memory://folder/a.ckpt")
    assert plugin.load_checkpoint("memory://folder/a.ckpt") == {"step": 1}
    plugin.save_checkpoint({"x": Trap("sprung")}, "ours")
    torch.save({"x": Trap("sprung")}, "theirs")
    for path in "ours", "theirs":
        with pytest.raises(pickle.UnpicklingError):
            plugin.load_checkpoint(path)
    assert not os.path.exists("sprung")
    plugin.load_checkpoint("ours", weights_only=False)
    assert os.path.exists("sprung")


@scene
def scene_an_old_checkpoint_stays_until_the_new_one_is_durable():
    class Failing:
        def wait(self):
            assert free.wait(60)
            raise OSError("the disk is full")

    enter_a_folder()
    plugin, free = CheckpointIO(background=True), threading.Event()
    plugin.save_checkpoint({"step": 1}, "old")
    state.save_state_async = lambda *args: Failing()
    plugin.save_checkpoint({"step": 2}, "new")
    plugin.remove_checkpoint("old")
    free.set()
    with pytest.raises(OSError, match="the disk is full"):
        plugin.teardown()
    assert plugin.load_checkpoint("old") == {"step": 1}


@scene
def scene_the_recipe_for_transformers_resumes_with_the_same_bits():
    def train(kind, folder, start=None):
        torch.manual_seed(0)
        sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 4, "vocab_size": 16}
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
        data = [{"input_ids": one, "labels": one} for one in torch.randint(16, (16, 4))]
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=4,
            save_steps=2,
            per_device_train_batch_size=2,
            learning_rate=0.1,
            use_cpu=DEVICE == "cpu",
            disable_tqdm=True,
            report_to="none",
        )
        kind(model, arguments, train_dataset=data).train(start)
        return model.state_dict()

    enter_a_folder()
    expected = train(transformers.Trainer, "theirs")
    recipe = runpy.run_path(str(RECIPE))
    trainer, last_checkpoint = recipe["Trainer"], recipe["last_checkpoint"]
    assert_alike(train(trainer, "ours", last_checkpoint("ours")), expected)
    os.remove("ours/checkpoint-4/trainer_state.json")
    assert last_checkpoint("ours") == "ours/checkpoint-2"
    for start in "ours/checkpoint-2", "theirs/checkpoint-2":
        assert_alike(train(trainer, "later", start), expected)
    transformers.AutoModelForCausalLM.from_pretrained("ours/checkpoint-4")
    for file, name in ("optimizer.state", "0.state.0.exp_avg"), ("model.safetensors", WEIGHT):
        damage(f"ours/checkpoint-2/{file}", name)
        with pytest.raises(cumoor.Error, match=f"{file}: .*{name}"):
            train(trainer, "later", "ours/checkpoint-2")
