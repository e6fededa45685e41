"""The LightningDataModule."""

import logging
import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from lightning import LightningDataModule

from lsdi_lightning.card import ModelCard
from lsdi_lightning.data import defaults
from lsdi_lightning.data.augment import Augmentation
from lsdi_lightning.data.batches import ScoringBatches, TrainingBatches, crops_per_epoch
from lsdi_lightning.data.cache import ImageCache
from lsdi_lightning.data.memory import Memory, remember
from lsdi_lightning.data.position import Position
from lsdi_lightning.data.reading import DataSource, read_dataset
from lsdi_lightning.data.records import Dataset, Record
from lsdi_lightning.errors import LsdiError

log = logging.getLogger(__name__)


class DetectionDataModule(LightningDataModule):
    """Labelled images in any registered format. What is left as `None` is chosen from the data.

    Args:
        image_size: The network's input: one side, or [height, width], in multiples of 32.
        batch_size: Images in one step, in total over all devices.
        tile: Whether to cut frames into tiles of `image_size`, rather than shrink them whole.
        tile_scale: A frame is resized by this factor before it is cut.
        tile_overlap: The share of its side that a tile has in common with the next when predicting.
        window: The 16-bit values that count as black and white.
        cache_gb: The most memory for the decoded images of a split. By default, half of what is free.
        augment: How training images are varied.
    """

    def __init__(
        self,
        root: str | None = None,
        image_size: int | tuple[int, int] | None = None,
        batch_size: int | None = None,
        tile: bool | None = None,
        tile_scale: float | None = None,
        tile_overlap: float = 0.2,
        window: tuple[int, int] | None = None,
        cache_gb: float | None = None,
        augment: Augmentation = Augmentation(),  # noqa: B008, frozen
        **source: Any,
    ) -> None:
        super().__init__()
        limits = {
            "batch_size must be 1 or more": batch_size is None or batch_size >= 1,
            "tile_scale must be above 0 and at most 4": tile_scale is None or 0 < tile_scale <= 4,
            "tile_overlap must lie from 0.05 to 0.75": 0.05 <= tile_overlap <= 0.75,
            "window must be [black, white] within 0 to 65535": window is None or 0 <= window[0] < window[1] <= 65535,
            "cache_gb must be 0 or more": cache_gb is None or cache_gb >= 0,
        }
        if broken := [limit for limit, holds in limits.items() if not holds]:
            raise LsdiError(f"data.{broken[0]}.")
        self.source = DataSource(root=root and str(root), **source)
        self.image_size = None if image_size is None else defaults.checked_size(image_size)
        self.requested_batch_size, self.window, self.cache_gb, self.augment = batch_size, window, cache_gb, augment
        self.tile, self.tile_scale, self.tile_overlap = tile, tile_scale, tile_overlap
        self.seed: int | None = None  # of order and augmentation; by default that of `seed_everything`

    @cached_property
    def dataset(self) -> Dataset:
        return read_dataset(self.source)

    @cached_property
    def memory(self) -> Memory:
        return remember(self.source, self.dataset)

    @cached_property
    def geometry(self) -> defaults.Geometry:
        records = self.records("train")
        if not any(len(record.labels) for record in records):
            raise LsdiError(f"No training image in {self.dataset.root} has a box. `lsdi data` shows what was read.")
        return defaults.choose_geometry(records, self.image_size, self.tile, self.tile_scale, self.tile_overlap)

    @cached_property
    def card(self) -> ModelCard:
        """How images are prepared. A trained model that is scored on this data sets its own."""
        records = self.records("train")
        return ModelCard(
            tuple(self.dataset.classes),
            self.geometry.image_size,
            self.window or defaults.choose_window(records) or defaults.choose_window(self.dataset.records),
            self.geometry.tiling,
            max_detections=defaults.choose_max_detections(records),
        )

    @cached_property
    def samples_per_epoch(self) -> int:
        return int(crops_per_epoch(self.records("train"), self.card).sum())

    @property
    def batch_size(self) -> int:
        wanted = self.requested_batch_size or defaults.choose_batch_size(self.samples_per_epoch, self.card.image_size)
        return min(wanted, self.samples_per_epoch)

    @property
    def suggested_epochs(self) -> int:
        return defaults.choose_epochs(math.ceil(self.samples_per_epoch / self.batch_size))

    @property
    def suggested_validation_interval(self) -> int:
        card, records = self.card, self.dataset.split("val")
        inputs = (
            sum(len(card.tiles(*card.scaled_size(r.height, r.width))) for r in records) if card.tiling else len(records)
        )
        return defaults.choose_validation_interval(inputs, self.samples_per_epoch)

    def records(self, split: str) -> list[Record]:
        if records := self.dataset.split(split):
            return records
        raise LsdiError(f"The {split} split of {self.dataset.root} has no images. `lsdi data` shows how it is split.")

    def train_dataloader(self) -> TrainingBatches:
        rank, ranks = self._rank()
        if self.batch_size < ranks:
            raise LsdiError(
                f"A batch of {self.batch_size} cannot be shared by {ranks} devices. Raise --data.batch_size."
            )
        if self.seed is None:
            self.seed = torch.initial_seed()
        if self.trainer:
            self.seed = self.trainer.strategy.broadcast(self.seed)
        on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        images = ImageCache(self.records("train"), self.card, self.cache_gb)
        start = max(self.augment.start_size, defaults.least_start_size(images.records, self.card))
        return TrainingBatches(
            images,
            replace(self.augment, start_size=start),
            self.batch_size,
            self.seed,
            self._position,
            rank,
            ranks,
            on_gpu,
        )

    def val_dataloader(self) -> ScoringBatches:
        return self._scoring_batches("val")

    def test_dataloader(self) -> ScoringBatches:
        return self._scoring_batches("test")

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seed = state_dict["seed"]

    def _scoring_batches(self, split: str) -> ScoringBatches:
        is_repeated = self.trainer is not None and self.trainer.state.fn == "fit"
        return ScoringBatches(
            ImageCache(self.records(split), self.card, self.cache_gb if is_repeated else 0), *self._rank()
        )

    def _rank(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _position(self) -> Position:
        return Position.of(self.trainer) if self.trainer else Position(0, 0, math.inf)
