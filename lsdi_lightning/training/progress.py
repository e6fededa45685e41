"""What a run shows while it trains, all on standard error."""

import logging
import math
import time
from statistics import fmean
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import Callback, ProgressBar
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from lsdi_lightning.data.batches import TrainingBatches
from lsdi_lightning.data.position import Position

log = logging.getLogger(__name__)
COLUMNS = {"train/loss": "loss", "val/map50": "mAP50", "val/map": "mAP50-95", "val/precision": "P", "val/recall": "R"}


class RunProgress(ProgressBar):
    """One bar for the whole run, so that the time left is the run's. It shows on a terminal only."""

    def __init__(self) -> None:
        super().__init__()
        self.enabled, self.bar = True, tqdm(disable=True)

    def enable(self) -> None:
        self.enabled = True

    def disable(self) -> None:
        self.enabled = False

    def _start(self, title: str, total: float, done: int = 0) -> None:
        hidden = None if self.enabled else True
        self.bar = tqdm(desc=title, total=total, initial=done, unit="batch", smoothing=0, leave=False, disable=hidden)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._start("Training", trainer.estimated_stepping_batches, trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self.bar.update(trainer.global_step - self.bar.n)

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.state.fn != "fit":
            self._start("Scoring", sum(trainer.num_test_batches if trainer.testing else trainer.num_val_batches))

    def on_validation_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self.bar.update(trainer.state.fn != "fit")

    def on_test_start(self, trainer: Trainer, module: Any) -> None:
        self.on_validation_start(trainer, module)

    on_test_batch_end = on_validation_batch_end

    def teardown(self, *args: Any, **kwargs: Any) -> None:
        self.bar.close()

    def on_exception(self, *args: Any) -> None:
        self.bar.close()


class EpochLine(Callback):
    """A line of metrics after each epoch, with the time that the run has taken and has left."""

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.started, self.first_epoch, self.earlier_scores = time.monotonic(), trainer.current_epoch, module.scores
        self.done_before: float | None = None  # the share of the first epoch that a resumed run already had

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        if self.done_before is None:
            self.done_before = batch_idx / trainer.num_training_batches

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        metrics, epoch = trainer.callback_metrics, trainer.current_epoch + 1
        is_scored, self.earlier_scores = module.scores is not self.earlier_scores, module.scores
        shown = [key for key in COLUMNS if key in metrics and (is_scored or key.startswith("train"))]
        figures = "  ".join(f"{COLUMNS[key]} {metrics[key]:.3f}" for key in shown)
        if skipped := int(module._guard.skipped):
            figures += f"  ({skipped} non-finite steps skipped so far)"
        epochs = math.ceil(Position.of(trainer).epochs)
        taken = time.monotonic() - self.started
        batches: Any = trainer.train_dataloader
        begun = range(self.first_epoch, epoch)
        done = _work(batches, begun) - (self.done_before or 0) * _work(batches, begun[:1])
        left = taken * _work(batches, range(epoch, epochs)) / done
        if (size := batches.input_size(epoch - 1)) != module.card.image_size:
            figures += "  (trained at {}x{})".format(*size)  # the scores, which are at full size, lag until it grows
        times = f"[{tqdm.format_interval(taken)}, {tqdm.format_interval(left)} left]"
        if trainer.is_global_zero:
            with logging_redirect_tqdm([logging.getLogger("lsdi_lightning")]):
                log.info("epoch %*d/%d  %s  %s", len(str(epochs)), epoch, epochs, figures, times)


def _work(batches: TrainingBatches, epochs: range) -> float:
    """Inputs grow through a run. About a quarter of a full-size step costs the same at any size."""
    areas = [math.prod(batches.input_size(epoch)) for epoch in epochs[:: 1 + len(epochs) // 100]]
    return len(epochs) * (fmean(areas or [0]) + math.prod(batches.card.image_size) / 3)
