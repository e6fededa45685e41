"""Batches as a pure function of the seed, the epoch and the step, shared out among ranks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from lsdi_lightning.card import ModelCard
from lsdi_lightning.data.augment import Augmentation
from lsdi_lightning.data.cache import ImageCache
from lsdi_lightning.data.frames import Frame, stack_padded
from lsdi_lightning.data.position import Position
from lsdi_lightning.data.records import Record
from lsdi_lightning.images import resize
from lsdi_lightning.parallel import prefetch

MAX_CROPS = 8  # cut from one tiled frame in one epoch
ON_A_BOX = 0.75  # the share of crops that are sure to hold a box
SCORED_AT_ONCE = 16


class Sample(NamedTuple):
    pixels: np.ndarray
    warp: np.ndarray
    colour: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray


def crops_per_epoch(records: Sequence[Record], card: ModelCard) -> np.ndarray:
    """How many samples each record gives in an epoch: one, or more if it is tiled."""
    sizes = [(record.height, record.width) for record in records]
    counts = {size: min(MAX_CROPS, len(card.tiles(*card.scaled_size(*size)))) for size in set(sizes)}
    return np.array([counts[size] for size in sizes], np.int64)


@dataclass
class TrainingBatches:
    """Integer canvases, with the warps and colours that `Augmentation.apply` turns them into inputs by.

    `batch_size` is the total over ranks. A sample is the same whichever rank makes it.
    """

    images: ImageCache
    augment: Augmentation
    batch_size: int
    seed: int
    position: Callable[[], Position]
    rank: int = 0
    ranks: int = 1
    pin_memory: bool = False

    def __post_init__(self) -> None:
        self.card, self.records = self.images.card, self.images.records
        self.samples = np.repeat(np.arange(len(self.records)), crops_per_epoch(self.records, self.card))
        self.batch_size = min(self.batch_size, len(self.samples))
        self.size = np.array(self.card.image_size[::-1])

    def __len__(self) -> int:
        return math.ceil(len(self.samples) / self.batch_size)

    def input_size(self, epoch: int) -> tuple[int, int]:
        return self.augment.input_size(self.card.image_size, epoch, self.position().epochs)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        epoch, first, epochs = self.position()
        # The last batch is filled from the first, since BatchNorm is misled by a small one.
        order = np.random.default_rng([self.seed, epoch]).permutation(self.samples)
        order = np.resize(order, (len(self), self.batch_size))
        is_mixed = epoch < epochs - self.augment.mosaic_off_epochs
        mosaic, mixup = self.augment.mosaic * is_mixed, self.augment.mixup * is_mixed
        size = self.input_size(epoch)
        own = np.array_split(np.arange(self.batch_size), self.ranks)[self.rank]

        def make(step: int) -> dict[str, Any]:
            streams = [np.random.default_rng([self.seed, epoch, step + 1, place + 1]) for place in own]
            samples = [
                self._sample(order[step, place], random, mosaic, size)
                for place, random in zip(own, streams, strict=True)
            ]
            partners = {
                row: self._sample(random.choice(self.samples), random, mosaic, size)
                for row, random in enumerate(streams)
                if mixup and random.random() < mixup
            }
            return self._collate(samples, partners) | {"seed": int(streams[0].integers(2**62)), "size": size}

        all_cached = len(self.images.layout) == len(self.records)
        yield from prefetch(make, range(first, len(self)), 1 if all_cached else None)

    def _sample(self, index: int, random: np.random.Generator, mosaic: float, size: tuple[int, int]) -> Sample:
        # A small image is enlarged by the warp itself, so that it is interpolated once, as it is when predicting.
        record = self.records[index]
        zoom = max(1.0, self.card.scaled_size(record.height, record.width)[1] / record.width)
        # A smaller input is a smaller tile at the same scale, or else the whole view shrunk.
        view = np.array(size[::-1]) if self.card.tiling else self.size
        if random.random() < mosaic:
            pixels, boxes, labels = self._mosaic([index, *random.integers(len(self.records), size=3)], random, zoom)
            centre = self.size + random.uniform(-0.5, 0.5, 2) * self.size / zoom
        else:
            pixels, boxes, labels, centre = self._view(index, random, zoom, view, margin=0.25)
        warp = self.augment.draw_warp(random, centre, zoom, view) * (size[::-1] / view)[:, None]
        boxes, kept = self.augment.move_boxes(boxes, warp, size)
        return Sample(pixels, warp, self.augment.draw_colour(random), boxes[kept], labels[kept])

    def _view(
        self, index: int, random: np.random.Generator, zoom: float, size: np.ndarray, margin: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Pixels, boxes, labels and centre of an image, or of a random tile of it with `margin` of its surroundings."""
        record, window = self.records[index], (size / zoom).round().astype(int)
        height, width = (max(1, round(side / zoom)) for side in self.card.scaled_size(record.height, record.width))
        pixels, extent = resize(self.images[index], height, width), np.array([width, height])
        boxes = record.boxes[~record.crowd] * np.tile(extent / (record.width, record.height), 2)
        labels = record.labels[~record.crowd]
        if not self.card.tiling:
            return pixels, boxes, labels, window / 2
        target = random.random(2) * extent
        if len(boxes) and random.random() < ON_A_BOX:
            box = random.choice(boxes)
            target = random.uniform(box[:2], box[2:]) + random.uniform(-0.4, 0.4, 2) * window
        corner = (target - window / 2).clip(0, (extent - window).clip(min=0)).astype(int)
        start, end = (corner - margin * window).clip(min=0).astype(int), (corner + (1 + margin) * window).astype(int)
        pixels = pixels[start[1] : end[1], start[0] : end[0]]
        boxes, kept = self.augment.move_boxes(boxes, np.column_stack([np.eye(2), -start]), pixels.shape[:2])
        return pixels, boxes[kept], labels[kept], corner - start + window / 2

    def _mosaic(
        self, indices: list[int], random: np.random.Generator, zoom: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Four images that meet at the middle of a canvas of twice the input's size."""
        views = [self._view(index, random, zoom, self.size, margin=0) for index in indices]
        canvas = self.card.blank(*(2 * self.size[::-1]), max(view[0].shape[2] for view in views))
        moved = []
        for (pixels, boxes, _, _), before in zip(views, [(1, 1), (0, 1), (1, 0), (0, 0)], strict=True):
            x, y = self.size - np.multiply(before, pixels.shape[1::-1])
            canvas[y : y + pixels.shape[0], x : x + pixels.shape[1]] = pixels
            moved.append(boxes + np.array([x, y, x, y]))
        return canvas, np.concatenate(moved), np.concatenate([view[2] for view in views])

    def _collate(self, samples: list[Sample], partners: dict[int, Sample]) -> dict[str, Any]:
        """The partners' images follow the samples', and their boxes join those of the rows that they are mixed into."""
        rows = [[sample, partners[row]] if row in partners else [sample] for row, sample in enumerate(samples)]
        counts = [sum(len(sample.labels) for sample in row) for row in rows]
        boxes, labels = np.zeros((len(rows), max(1, *counts), 4), np.float32), np.full((len(rows), max(1, *counts)), -1)
        for index, (row, count) in enumerate(zip(rows, counts, strict=True)):
            boxes[index, :count] = np.concatenate([sample.boxes for sample in row])
            labels[index, :count] = np.concatenate([sample.labels for sample in row])
        places = np.arange(len(samples))
        places[list(partners)] = len(samples) + np.arange(len(partners))
        samples = [*samples, *partners.values()]
        height, width = np.max([sample.pixels.shape[:2] for sample in samples], 0).clip(min=2)
        arrays = {
            "pixels": stack_padded([sample.pixels for sample in samples], self.card, (height, width)),
            "warps": np.array([sample.warp for sample in samples], np.float32),
            "colours": np.array([sample.colour for sample in samples], np.float32),
            "partners": places,
            "boxes": boxes,
            "labels": labels,
        }
        tensors = {key: torch.from_numpy(array) for key, array in arrays.items()}
        return {key: tensor.pin_memory() for key, tensor in tensors.items()} if self.pin_memory else tensors


@dataclass
class ScoringBatches:
    """Frames by their index in the split. Each is on exactly one rank, and every rank has as many batches."""

    images: ImageCache
    rank: int = 0
    ranks: int = 1

    def __post_init__(self) -> None:
        self.per_batch = self.ranks * (1 if self.images.card.tiling else SCORED_AT_ONCE)

    def __len__(self) -> int:
        return math.ceil(len(self.images.records) / self.per_batch)

    def __iter__(self) -> Iterator["FrameBatch"]:
        yield from prefetch(self._make, range(len(self)))

    def _make(self, step: int) -> "FrameBatch":
        records, card = self.images.records, self.images.card
        own = range(len(records))[step * self.per_batch : (step + 1) * self.per_batch][self.rank :: self.ranks]
        return FrameBatch(
            list(own), [Frame.of(self.images[i], card, (records[i].height, records[i].width)) for i in own]
        )


class FrameBatch:
    """Not a collection, so that Lightning leaves it on the CPU as it is."""

    def __init__(self, indices: list[int], frames: list[Frame]) -> None:
        self.indices, self.frames = indices, frames
