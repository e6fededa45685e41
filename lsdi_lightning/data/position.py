"""Where a run stands, and how long it will be. The rate, the input size and the time left all follow this."""

import math
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from lightning import Trainer


class Position(NamedTuple):
    """`step` counts the batches of this epoch that are done. `epochs` is the run's length, which need not be whole."""

    epoch: int
    step: int
    epochs: float

    @classmethod
    def of(cls, trainer: "Trainer") -> "Position":
        batches, summed = int(trainer.num_training_batches), trainer.accumulate_grad_batches
        epoch, done = trainer.current_epoch, trainer.fit_loop.epoch_loop.batch_progress.current.completed
        # Counted from this epoch's start, since earlier ones may have summed fewer batches into a step.
        taken = math.ceil(done / summed) if done == batches else done // summed
        steps = trainer.max_steps - trainer.global_step + taken if trainer.max_steps > 0 else None
        return cls(epoch, done, last_epoch(trainer.max_epochs, steps, batches, summed, epoch))


def last_epoch(max_epochs: int | None, steps: int | None, batches: int, summed: int, first: int = 0) -> float:
    """Where a run ends: at `max_epochs`, or `steps` optimiser steps after the start of epoch `first`.

    An epoch has so many `batches`, and a step takes `summed` of them, or those that the epoch has left.
    """
    by_epochs = max_epochs if max_epochs and max_epochs > 0 else math.inf
    if steps is None or steps < 0:
        return by_epochs
    whole, rest = divmod(steps, math.ceil(batches / summed))
    return min(by_epochs, first + whole + rest * summed / batches)
