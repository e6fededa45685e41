"""Bilinear sampling of channels-last maps, for training on a CPU, where `grid_sample` goes one channel at a time."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)", module=__name__)


def sample_rows(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`(batch, points, channels)` from a map of at least 2x2, at `(batch, points)` positions clamped to its border."""
    batch, channels, height, width = x.shape
    rows, columns = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
    with torch.no_grad():
        # A position that is not a number spoils its sample, but must not become an index.
        top, left = (
            rows.nan_to_num().floor_().clamp_(max=height - 2),
            columns.nan_to_num().floor_().clamp_(max=width - 2),
        )
        first = torch.arange(batch, dtype=torch.int32)[:, None] * (height * width) + top.int() * width + left.int()
    table = x.permute(0, 2, 3, 1).reshape(-1, channels)
    samples = _Blend.apply(table, (rows - top).flatten(), (columns - left).flatten(), first.flatten(), width)
    return samples.view(batch, -1, channels)


class _Blend(torch.autograd.Function):
    """Blends the four rows of `table` that form a square from `first`. An embedding bag is such a weighted sum."""

    @staticmethod
    def forward(context: Any, table: Tensor, down: Tensor, across: Tensor, first: Tensor, width: int) -> Tensor:
        corners = torch.stack([first + step for step in (0, 1, width, width + 1)], 1)
        up, back = 1 - down, 1 - across
        shares = torch.stack([up * back, up * across, down * back, down * across], 1).to(table.dtype)
        context.save_for_backward(table, corners, shares, down, across)
        # Detached, or the bag would also prepare for a backward pass of its own.
        return functional.embedding_bag(corners, table.detach(), per_sample_weights=shares, mode="sum")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        table, corners, shares, down, across = context.saved_tensors
        gradient = gradients[0].contiguous()
        # Sorted by the row that they read, the samples of one row are one bag.
        rows, order = corners.flatten().sort(stable=True)
        counts = torch.bincount(rows, minlength=len(table))
        weights = shares.flatten().index_select(0, order)
        total = functional.embedding_bag(
            order >> 2, gradient, counts.cumsum(0) - counts, per_sample_weights=weights, mode="sum"
        )
        top_left, top_right, low_left, low_right = _products(gradient, table.detach(), corners).to(down.dtype).T
        along_down = torch.lerp(low_left - top_left, low_right - top_right, across)
        return total, along_down, torch.lerp(top_right - top_left, low_right - low_left, down), None, None


def _products(gradient: Tensor, table: Tensor, corners: Tensor) -> Tensor:
    """The dot product of each sample's gradient with its four rows, without gathering those rows."""
    kind = torch.promote_types(table.dtype, torch.float32)  # the sparse product has no bfloat16
    starts, columns = torch.arange(0, corners.numel() + 1, 4, dtype=corners.dtype), corners.flatten()
    values, shape = torch.zeros(len(columns), dtype=kind), (len(gradient), len(table))
    wanted = torch.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False)
    return torch.sparse.sampled_addmm(wanted, gradient.to(kind), table.to(kind).T).values().view(-1, 4)
