import re
import shutil
import signal
from itertools import count
from types import SimpleNamespace

import lightning
import pytest
import torch
from interruptions import At, assert_same_weights, logged
from lightning.pytorch.callbacks import LambdaCallback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny import TINY_MODEL, TINY_SIZE

from lsdi_lightning import DetectionDataModule, DetectionModule, LsdiError, load, validate
from lsdi_lightning.cli import main
from lsdi_lightning.data import defaults
from lsdi_lightning.data.batches import TrainingBatches
from lsdi_lightning.training import memory_check, progress
from lsdi_lightning.training.command_line import to_arguments
from lsdi_lightning.training.fit import fit


class Poison(lightning.Callback):
    """Makes the images of these batches, counted through the run, not finite."""

    def __init__(self, steps):
        self.steps = steps

    def on_train_batch_start(self, trainer, module, batch, index):
        if trainer.global_step in self.steps:
            batch["colours"][:, 0] = torch.nan


def relabelled(few_images, folder, pattern, replacement, keep=()):
    shutil.copytree(few_images, folder)
    for file in (folder / "annotations").iterdir():
        if file.stem not in keep:
            file.write_text(re.sub(pattern, replacement, file.read_text()))
    return folder


def test_the_command_fills_a_new_folder_and_prints_only_results(options, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["fit", *to_arguments(None, options(trainer={"max_epochs": 1, "logger": True}, report=True))]) == 0
    folder, printed = tmp_path / "runs/fit-1", capsys.readouterr()
    files = {"config.yaml", "best.ckpt", "last.ckpt", "metrics.json", "report.html", "train.txt", "val.txt", "test.txt"}
    assert files <= {file.name for file in folder.iterdir()}
    assert "mAP50-95" in printed.out and "epoch 1/1" in printed.err and "epoch" not in printed.out
    board = EventAccumulator(str(folder / "logs/tensorboard")).Reload()
    assert board.Scalars("train/loss")[0].value == pytest.approx(float(logged(folder, "train/loss")[0][0]))


@pytest.mark.parametrize("limits", [{"max_epochs": 4}, {"max_epochs": 60, "max_steps": 4}, {"max_steps": 4}])
def test_inputs_reach_their_full_size_whichever_limit_ends_the_run(options, monkeypatch, limits):
    monkeypatch.setattr(defaults, "least_start_size", lambda *_: 0.0)
    sides = []
    spy = LambdaCallback(on_train_batch_start=lambda trainer, module, batch, index: sides.append(batch["size"][0]))
    trainer = {"max_epochs": -1, "limit_train_batches": 1, "check_val_every_n_epoch": 4} | limits
    fit(callbacks=[spy], **options(data={"image_size": 256}, trainer=trainer))
    assert sides == [160, 192, 224, 256]


@pytest.mark.parametrize(
    ("trainer", "model", "batches"),
    [
        ({"max_steps": 6, "accumulate_grad_batches": 3}, {}, 12),  # an epoch's four batches make two steps
        ({"max_steps": 5, "accumulate_grad_batches": 3}, {}, 11),
        ({"max_steps": 6, "accumulate_grad_batches": 3, "max_epochs": 2}, {}, 8),
        ({"max_steps": 12}, {"nominal_batch": 8, "schedule": {"warmup_epochs": 1}}, 22),  # 1, 1, then 2 a step
    ],
)
def test_the_rate_runs_out_at_the_last_batch_when_gradients_are_summed(options, caplog, trainer, model, batches):
    shares = []

    def keep(trainer, *_):
        group = trainer.optimizers[0].param_groups[0]
        shares.append(group["lr"] / group["peak_lr"])

    chosen = options(trainer={"max_epochs": 50, "check_val_every_n_epoch": 50} | trainer, model=model)
    with caplog.at_level("INFO", "lsdi_lightning"):
        fit(callbacks=[LambdaCallback(on_train_batch_end=keep)], **chosen)
    assert len(shares) == batches
    assert shares[-1] == pytest.approx(1 / batches / 0.7)  # it falls over the last 70% of the run
    epochs = -(-batches // 4)
    assert [line for line in caplog.messages if line.startswith("epoch")][-1].startswith(f"epoch {epochs}/{epochs}")


def test_the_epoch_line_allows_for_inputs_that_grow(options, monkeypatch, caplog):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=count(step=70).__next__))
    monkeypatch.setattr(TrainingBatches, "input_size", lambda self, epoch: (64, 64) if epoch == 0 else (128, 128))
    with caplog.at_level("INFO", "lsdi_lightning"):
        fit(**options(data={"image_size": 128}, trainer={"max_epochs": 2}))
    first, second = (line for line in caplog.messages if line.startswith("epoch"))
    # A quarter of the area costs 1/4 + 1/3, and all of it 1 + 1/3: 7 to 16.
    assert first.endswith("(trained at 64x64)  [01:10, 02:40 left]") and "trained at" not in second


def test_the_time_left_counts_only_what_a_resumed_run_did_itself(options, tmp_path, monkeypatch, caplog):
    with pytest.raises(SystemExit):
        fit(callbacks=[At("on_train_batch_start", 2, signal.SIGTERM)], **options(tmp_path / "run"))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=count(step=10).__next__))
    with caplog.at_level("INFO", "lsdi_lightning"):
        fit(**options(tmp_path / "run"))
    first = next(line for line in caplog.messages if line.startswith("epoch 1/3"))
    assert first.endswith("[00:10, 00:40 left]")  # it did two batches, and eight are left


def test_config_yaml_repeats_the_run_and_the_seed_changes_it(whole_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = whole_run.folder / "config.yaml"
    assert_same_weights(fit(config).folder, whole_run.folder)
    other = fit(config, seed_everything=1, trainer={"max_epochs": 1})
    assert logged(other.folder, "train/loss")[0] != logged(whole_run.folder, "train/loss")[0]


class StopAfterAnEpoch(lightning.Callback):
    def on_train_epoch_end(self, trainer, module):
        trainer.should_stop = True


@pytest.mark.parametrize(
    ("trainer", "callbacks", "steps"),
    [
        ({"max_epochs": 2}, [], 8),
        ({"max_epochs": None, "max_steps": 3}, [], 3),
        ({"max_time": {"milliseconds": 1}}, [], 1),
        ({}, [StopAfterAnEpoch()], 4),
    ],
)
def test_the_last_weights_are_validated_however_rare_validation_is(options, tmp_path, trainer, callbacks, steps):
    run = fit(callbacks=callbacks, **options(tmp_path, trainer=trainer | {"check_val_every_n_epoch": 50}))
    assert run.metrics["images"] == 7
    assert torch.load(run.best, weights_only=True)["global_step"] == steps


def test_without_validation_images_the_last_model_is_the_best(options, tmp_path):
    run = fit(**options(tmp_path, data={"resplit": True, "split": [1, 0, 0]}, trainer={"max_epochs": 1}))
    assert run.metrics == {} and load(run.best)


def test_early_stopping_finishes_the_run(options, tmp_path):
    still = options(tmp_path, model={"ema": {"span": 1e12}}, trainer={"max_epochs": 9}, patience=2)
    assert fit(**still).metrics
    assert len(logged(tmp_path, "val/map")) == 3
    fit(**still)
    assert len(logged(tmp_path, "val/map")) == 3


def test_a_plain_trainer_fits_resumes_and_scores(few_images, tmp_path):
    def train(epochs, resumed=None):
        module, data = DetectionModule(**TINY_MODEL), DetectionDataModule(few_images, TINY_SIZE, 8)
        trainer = lightning.Trainer(max_epochs=epochs, accelerator="cpu", default_root_dir=tmp_path, logger=False)
        trainer.fit(module, datamodule=data, ckpt_path=resumed)
        return trainer, data

    trainer, data = train(2, train(1)[0].checkpoint_callback.best_model_path)
    assert trainer.global_step == 4
    saved = trainer.checkpoint_callback.best_model_path
    figures = trainer.validate(DetectionModule.load_from_checkpoint(saved), datamodule=data, verbose=False)[0]
    assert figures["val/map50"] == pytest.approx(validate(saved, output=tmp_path / "v", report=False).metrics["map50"])


def test_one_class_in_a_set_smaller_than_a_batch(options, few_images, tmp_path):
    root = relabelled(few_images, tmp_path / "data", "<name>.*?</name>", "<name>flaw</name>")
    run = fit(**options(tmp_path / "run", data={"root": root, "batch_size": 64}))
    assert list(run.metrics["per_class"]) == ["flaw"]
    assert logged(run.folder, "step", "train/skipped") == [["0", "0"], ["1", "0"], ["2", "0"]]


def test_batches_without_boxes_train_as_background(options, few_images, tmp_path):
    root = relabelled(few_images, tmp_path / "data", "<object>.*</object>", "", keep=["synthetic_0000"])
    run = fit(**options(tmp_path / "run", data={"root": root}, trainer={"max_epochs": 1}))
    [[loss, skipped]] = logged(run.folder, "train/cls", "train/skipped")
    assert float(loss) > 0 and skipped == "0"


def test_a_non_finite_step_is_skipped_and_counted(options, tmp_path):
    run = fit(callbacks=[Poison({1, 3})], **options(tmp_path, trainer={"max_epochs": 2}))
    assert logged(run.folder, "train/skipped") == [["2"], ["2"]]
    saved = torch.load(tmp_path / "last.ckpt", weights_only=True)
    assert all(tensor.isfinite().all() for tensor in saved["state_dict"].values())


def test_lasting_non_finite_steps_stop_the_run_at_the_last_good_checkpoint(options, tmp_path):
    with pytest.raises(LsdiError, match="not finite for 6 steps in a row"):
        fit(callbacks=[Poison(range(6, 99))], **options(tmp_path, trainer={"max_epochs": 9}))
    assert torch.load(tmp_path / "last.ckpt", weights_only=True)["global_step"] == 4


def test_too_little_memory_is_said_before_or_when_it_happens(options, tmp_path, monkeypatch):
    class Greedy(lightning.Callback):
        def on_train_batch_start(self, *args):
            torch.empty(2**60, dtype=torch.uint8)

    with pytest.raises(LsdiError, match=r"ran out of memory\. Lower --data\.batch_size"):
        fit(callbacks=[Greedy()], **options(tmp_path))
    monkeypatch.setattr(memory_check, "free_bytes", lambda: 2**20)
    with pytest.raises(LsdiError, match="A batch of 16 at 64x64 needs more than"):
        fit(**options(tmp_path, data={"batch_size": 16}))  # the folder of the failed try is free again


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--trainer.max_epoch", "3"], "Did you mean 'trainer.max_epochs'"),
        (["--config", "typo.yaml"], "Did you mean 'data.batch_size'"),
        (["--model.neck.fuse", "c3k"], "Did you mean 'c3k2'"),
        (["--weights", "junk.ckpt"], "junk.ckpt is not an lsdi checkpoint"),
        (["--ckpt_path", "junk.ckpt"], "junk.ckpt is not an lsdi checkpoint"),
        (["--ckpt_path", "https://localhost/last.ckpt"], "There is no checkpoint file"),
        (["--data.root", "nowhere"], "nowhere does not exist"),
        (["--trainer.max_epochs", "0"], "no step"),
        (["--trainer.accelerator", "tpu"], "Check the --trainer options"),
        (["--trainer.val_check_interval=99", "--trainer.check_val_every_n_epoch=1"], "val_check_interval"),
    ],
)
def test_a_mistake_gets_a_few_lines(options, tmp_path, monkeypatch, capsys, words, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "junk.ckpt").write_bytes(b"junk")
    (tmp_path / "typo.yaml").write_text("data:\n  batchsize: 4\n")
    assert main(["fit", *to_arguments(None, options()), *words]) == 1
    message = capsys.readouterr().err.partition("error: ")[2]
    assert said in message and len(message.splitlines()) <= 4
