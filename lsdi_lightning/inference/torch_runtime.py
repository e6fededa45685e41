"""Runs a detector in torch."""

from pathlib import Path

import numpy as np
import torch

from lsdi_lightning.blocks.conv import Conv
from lsdi_lightning.card import ModelCard
from lsdi_lightning.checkpoint import read_checkpoint
from lsdi_lightning.errors import LsdiError
from lsdi_lightning.inference.runtime import DenseRuntime
from lsdi_lightning.models.detector import Detector
from lsdi_lightning.models.folding import folded
from lsdi_lightning.models.pixels import to_input


class TorchRuntime(DenseRuntime):
    """Works in float32 even inside mixed-precision training, so that its scores are those of an export."""

    device: torch.device

    def __init__(self, detector: Detector, card: ModelCard, device: torch.device | str = "cpu") -> None:
        self.card, self.device = card, torch.device(device)
        self.detector = folded(detector).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for layer in self.detector.modules():
            if type(layer) is Conv and isinstance(layer.activation, torch.nn.SiLU):
                layer.activation.inplace = True  # nothing else reads its input, and a copy costs a tenth of the time

    def dense(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            images = to_input(torch.from_numpy(pixels).to(self.device), self.card.pixel_range)
            boxes, scores = self.detector.detect(images)
        return boxes.cpu().numpy(), scores.cpu().numpy()


def open_checkpoint(path: Path, device: str, threads: int | None) -> TorchRuntime:
    """`threads` is torch's setting for the whole process."""
    place, checkpoint = torch_device(device), read_checkpoint(path)
    if threads:
        torch.set_num_threads(threads)
    return TorchRuntime(checkpoint.detector(), checkpoint.card, place)


def torch_device(name: str) -> torch.device:
    """`auto` is the first GPU if there is one. A named device that is absent is an error."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise LsdiError(
            f"torch cannot use the device '{name}' on this machine. For a checkpoint, give auto, cpu, or a GPU that "
            "is present, such as cuda:0."
        ) from error
