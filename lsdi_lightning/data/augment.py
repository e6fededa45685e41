"""Augmentation of whole batches on the training device: one warp, then colour."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from kornia.color import hsv_to_rgb, rgb_to_hsv
from kornia.geometry.transform import warp_affine
from torch import Tensor

from lsdi_lightning.boxes import area, clip
from lsdi_lightning.card import FILL, ModelCard
from lsdi_lightning.data.defaults import STRIDE
from lsdi_lightning.errors import LsdiError
from lsdi_lightning.models.pixels import to_input

GROWN_AT, LEAST_INPUT = 0.75, 128
MIN_SIDE, MAX_ASPECT = 2, 100  # of a box that is still trained on after the warp


@dataclass(frozen=True)
class Augmentation:
    """How training images are varied.

    Args:
        scale: The range of the zoom.
        stretch: Each axis is zoomed further by up to this share.
        shift: The largest shift, as a share of the side.
        rotate: The largest rotation, in degrees.
        quarter_turn: The chance of a turn by 90 degrees.
        flip_horizontal: The chance of a left-right flip.
        flip_vertical: The chance of an up-down flip.
        mosaic: The chance that a sample is made of four images.
        mosaic_off_epochs: The last so many epochs have no mosaic and no mixup.
        mixup: The chance that a sample is the mean of two, with the boxes of both.
        contrast: Contrast is multiplied by 1 plus or minus up to this.
        brightness: Brightness is multiplied by 1 plus or minus up to this.
        saturation: Saturation is multiplied by 1 plus or minus up to this.
        hue: The largest shift of hue, as a share of a full turn.
        noise: The largest standard deviation of Gaussian noise, where white is 1.
        erase: The chance that a rectangle of 10% to 40% of each side is blanked.
        start_size: Inputs start at this share of their sides, and grow to full size for the last quarter of the run.
            They start larger where small boxes would be lost.
        min_visible: A box with less than this share of its area left in view is dropped.
    """

    scale: tuple[float, float] = (0.78, 1.28)
    stretch: float = 0.1
    shift: float = 0.075
    rotate: float = 0.0
    quarter_turn: float = 0.0
    flip_horizontal: float = 0.5
    flip_vertical: float = 0.5
    mosaic: float = 0.0
    mosaic_off_epochs: int = 0
    mixup: float = 0.0
    contrast: float = 0.3
    brightness: float = 0.25
    saturation: float = 0.0
    hue: float = 0.0
    noise: float = 0.0
    erase: float = 0.0
    start_size: float = 0.5
    min_visible: float = 0.25

    def __post_init__(self) -> None:
        if not 0 < self.scale[0] <= self.scale[1]:
            raise LsdiError(f"data.augment.scale must be [least, most] and above 0, not {list(self.scale)}.")
        for name in {field.name for field in fields(self)} - {"scale", "rotate", "mosaic_off_epochs"}:
            if not 0 <= getattr(self, name) <= 1:
                raise LsdiError(f"data.augment.{name} must lie from 0 to 1, not {getattr(self, name)}.")

    def input_size(self, full: tuple[int, int], epoch: int, epochs: float) -> tuple[int, int]:
        """The size of an epoch's inputs. Small ones teach the first lessons as well, and cost much less."""
        grown = min(1.0, (epoch + 1) / (GROWN_AT * int(epochs) + 1)) if 3 <= epochs < math.inf else 1.0
        share = self.start_size + (1 - self.start_size) * grown
        height, width = (min(side, max(LEAST_INPUT, STRIDE * round(side * share / STRIDE))) for side in full)
        return height, width

    def draw_warp(self, random: np.random.Generator, centre: np.ndarray, zoom: float, size: np.ndarray) -> np.ndarray:
        """A 2x3 matrix on pixel edges that takes `centre` to about the middle of an output of `size`, both x, y."""
        flips = np.where(random.random(2) < (self.flip_horizontal, self.flip_vertical), -1, 1)
        axes = flips * zoom * random.uniform(*self.scale) * np.exp(random.uniform(-self.stretch, self.stretch, 2))
        angle = math.radians(random.uniform(-self.rotate, self.rotate) + 90 * (random.random() < self.quarter_turn))
        linear = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) * axes
        target = size * (0.5 + random.uniform(-self.shift, self.shift, 2))
        return np.column_stack([linear, target - linear @ centre])

    def draw_colour(self, random: np.random.Generator) -> np.ndarray:
        """Contrast, brightness, saturation, hue, noise, and the corners of the erased rectangle as shares."""
        tone = (1, 1, 1, 0) + random.uniform(-1, 1, 4) * (self.contrast, self.brightness, self.saturation, self.hue)
        sides = random.uniform(0.1, 0.4, 2) * (random.random() < self.erase)
        corner = random.random(2) * (1 - sides)
        return np.concatenate([tone, [random.random() * self.noise], corner, corner + sides])

    def move_boxes(self, boxes: np.ndarray, warp: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """The boxes around the warped ones, clipped to the output, and which of them are still worth training on."""
        corners = boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ warp[:, :2].T + warp[:, 2]
        whole = np.concatenate([corners.min(1), corners.max(1)], 1)
        seen = clip(whole, *size)
        sides = seen[:, 2:] - seen[:, :2]
        # A long scratch that crosses a whole tile is in view, however little of it that is.
        possible = (whole[:, 2:] - whole[:, :2]).clip(max=size[::-1]).prod(1)
        is_sliver = (sides.min(1) <= MIN_SIDE) | (sides.max(1) >= MAX_ASPECT * sides.min(1))
        was_cut = area(seen) < area(whole)
        return seen, (area(seen) > self.min_visible * possible) & ~(is_sliver & was_cut)

    def apply(self, batch: dict[str, Any], card: ModelCard) -> Tensor:
        """The images that a batch from `TrainingBatches` describes, as the network's input."""
        with torch.autocast(batch["pixels"].device.type, enabled=False):
            grey, warps = FILL / 255, batch["warps"]
            # kornia's matrices act on pixel centres, and ours on edges.
            on_centres = torch.cat([warps[..., :2], warps[..., 2:] + (warps[..., :2].sum(2, keepdim=True) - 1) / 2], 2)
            images = to_input(batch["pixels"], card.pixel_range) - grey
            images = warp_affine(images, on_centres, tuple(batch["size"]), align_corners=True) + grey
            images = self._recolour(images, batch["colours"], batch["seed"])
            if (count := len(batch["partners"])) < len(images):
                images = (images[:count] + images[batch["partners"]]) / 2
            return images.contiguous(memory_format=torch.channels_last)

    def _recolour(self, images: Tensor, colours: Tensor, seed: int) -> Tensor:
        contrast, brightness, saturation, hue, noise, left, top, right, bottom = colours.T[:, :, None, None, None]
        if images.shape[1] == 3 and (self.hue or self.saturation):
            angle, purity, value = rgb_to_hsv(images).split(1, 1)
            angle, purity = (angle + math.tau * hue) % math.tau, (purity * saturation).clamp(0, 1)
            images = hsv_to_rgb(torch.cat([angle, purity, value], 1))
        mean = images.mean((1, 2, 3), keepdim=True)
        images = images * (contrast * brightness) + mean * (1 - contrast) * brightness
        if self.noise:
            generator = torch.Generator(images.device).manual_seed(seed)
            images = images + noise * torch.randn(images.shape, generator=generator, device=images.device)
        if self.erase:
            y, x = ((torch.arange(side, device=images.device) + 0.5) / side for side in images.shape[2:])
            images = images.masked_fill(
                (x > left) & (x < right) & (y[:, None] > top) & (y[:, None] < bottom), FILL / 255
            )
        return images.clamp_(0, 1)
