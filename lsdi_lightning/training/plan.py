"""What a run is about to do, and why."""

from typing import Any

from jsonargparse import Namespace

from lsdi_lightning.checkpoint import read_checkpoint
from lsdi_lightning.data.audit import too_small
from lsdi_lightning.data.datamodule import DetectionDataModule
from lsdi_lightning.data.position import last_epoch
from lsdi_lightning.data.records import SPLITS
from lsdi_lightning.errors import some
from lsdi_lightning.models.cost import count_parameters
from lsdi_lightning.training.module import DetectionModule


def inherit_input(config: Namespace, given: dict[str, Any]) -> None:
    """A run from `weights` with no data of its own goes on with that model's data, prepared the same way."""
    if given.get("root") or given.get("preset"):
        return
    from lsdi_lightning.data.memory import recall_source

    saved = read_checkpoint(config.model.weights)
    card = saved.card
    inherited = vars(recall_source(saved.data, card.classes, {})) | {
        "image_size": card.image_size,
        "window": card.window,
    }
    inherited["tile"] = card.tiling is not None
    if card.tiling:
        inherited |= {"tile_scale": card.tiling.scale, "tile_overlap": card.tiling.overlap}
    for key, value in inherited.items():
        if key not in given:
            config.data[key] = value


def describe_plan(data: DetectionDataModule, module: DetectionModule, trainer: Namespace) -> str:
    dataset, card = data.dataset, data.card
    counts = ", ".join(f"{len(dataset.split(split))} {split}" for split in SPLITS)
    view = f"tiles of frames resized by {card.tiling.scale}" if card.tiling else "whole images"
    steps = -(-data.samples_per_epoch // data.batch_size)
    by_epochs = trainer.max_epochs == last_epoch(
        trainer.max_epochs, trainer.max_steps, steps, trainer.accumulate_grad_batches
    )
    length = f"{trainer.max_epochs} epochs" if by_epochs else f"{trainer.max_steps} steps, in epochs"
    lines = [
        f"Data:  {dataset.root} ({dataset.format}): {counts} images; classes {some(card.classes, 12)}",
        f"Input: {card.image_size[0]}x{card.image_size[1]}, {view}; {data.geometry.reason}",
        f"Run:   {length} of {steps} steps, batch {data.batch_size}, {trainer.precision}",
    ]
    if by_epochs and trainer.max_epochs == data.suggested_epochs:
        lines[-1] += "; long enough for a model to settle on this many images"
    if card.window:
        lines.insert(2, f"       16-bit values from {card.window[0]} to {card.window[1]} span black to white")
    if module.card is not None:
        parts = ", ".join(dict.fromkeys(entry.name for entry in module.detector.entries()))
        lines.append(f"Model: {count_parameters(module.detector):,} parameters; {parts}")
    tiny = too_small(dataset, lambda record: card.scaled_size(record.height, record.width)[1] / record.width)
    return "\n".join([*lines, *(f"warning: {found}" for found in [*dataset.findings, tiny] if found and found.serious)])
