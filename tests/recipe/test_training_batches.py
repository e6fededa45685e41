from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lsdi_lightning.data.augment import Augmentation
from lsdi_lightning.data.datamodule import DetectionDataModule
from lsdi_lightning.data.position import Position
from lsdi_lightning.errors import LsdiError

NO_COLOUR = {"contrast": 0.0, "brightness": 0.0}


def write_squares(folder, height=300, width=400, side=60, white=255, black=0, images=12):
    """A YOLO set of one white square on black in each image."""
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    for number in range(images):
        x, y = np.random.default_rng(number).integers(0, [width - side, height - side])
        pixels = np.full((height, width), black, np.uint8 if white < 256 else np.uint16)
        pixels[y : y + side, x : x + side] = white
        cv2.imwrite(str(folder / f"images/{number}.png"), pixels)
        row = np.array([x + side / 2, y + side / 2, side, side]) / ([width, height] * 2)
        (folder / f"labels/{number}.txt").write_text("0 " + " ".join(map(str, row)))
    return str(folder)


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares"))


def first_batch(data, seed=0, epoch=0, step=0):
    data.seed = seed
    return next(iter(replace(data.train_dataloader(), position=lambda: Position(epoch, step, 10))))


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(0, 9), st.booleans(), st.sampled_from([(256, 256), (192, 320)]))
def test_boxes_stay_on_their_pixels(squares, seed, epoch, tile, size):
    augment = Augmentation(quarter_turn=0.5, min_visible=0.0, **NO_COLOUR)
    data = DetectionDataModule(squares, size, 4, tile=tile, augment=augment)
    batch = first_batch(data, seed, epoch)
    for image, boxes, labels in zip(augment.apply(batch, data.card), batch["boxes"], batch["labels"], strict=True):
        rows, columns = np.nonzero(image[0].numpy() > 0.55)
        if labels[0] >= 0:
            assert boxes[0].tolist() == pytest.approx(
                [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.2
            )
        else:
            assert len(rows) == 0 or min(np.ptp(rows), np.ptp(columns)) < 3


def test_a_mosaics_boxes_cover_all_that_is_white(squares):
    augment = Augmentation(mosaic=1.0, min_visible=0.0, **NO_COLOUR)
    data = DetectionDataModule(squares, 256, 8, augment=augment)
    batch = first_batch(data, epoch=9)
    white = augment.apply(batch, data.card)[:, 0] > 0.55
    assert (batch["labels"] >= 0).sum(1).max() > 1
    for mask, boxes in zip(white, batch["boxes"], strict=True):
        assert int(mask.sum()) == pytest.approx(float((boxes[:, 2:] - boxes[:, :2]).prod(1).sum()), rel=0.08, abs=100)


def test_a_mixed_sample_has_both_images_at_half_strength_and_both_boxes(squares):
    augment = Augmentation(mixup=1.0, scale=(1, 1), stretch=0, shift=0, **NO_COLOUR)
    data = DetectionDataModule(squares, (192, 256), 4, augment=augment)
    batch = first_batch(data, epoch=9)
    assert (batch["labels"] >= 0).sum(1).tolist() == [2] * 4
    for image, boxes in zip(augment.apply(batch, data.card), batch["boxes"], strict=True):
        assert float(image.sum()) == pytest.approx(float((boxes[:, 2:] - boxes[:, :2]).prod(1).sum()) / 2, rel=0.03)


def test_a_batch_follows_from_seed_epoch_and_step(squares):
    data = DetectionDataModule(squares, 128, 2)
    data.seed = 3
    second = list(replace(data.train_dataloader(), position=lambda: Position(4, 0, 10)))[1]
    assert torch.equal(first_batch(data, 3, 4, 1)["warps"], second["warps"])
    assert not torch.equal(first_batch(data, 4, 4, 1)["warps"], second["warps"])
    assert not torch.equal(first_batch(data, 3, 5, 1)["warps"], second["warps"])


def test_inputs_grow_to_full_size_unless_boxes_are_small(squares, tmp_path):
    sides = [Augmentation().input_size((224, 224), epoch, 10)[0] for epoch in range(10)]
    assert sides == [128, 128, 160, 160, 192, 192, 192, 224, 224, 224]
    assert Augmentation().input_size((224, 224), 0, 1) == (224, 224)
    assert first_batch(DetectionDataModule(squares, 384, 2))["size"] == (224, 224)
    assert first_batch(DetectionDataModule(write_squares(tmp_path, side=15), 384, 2))["size"] == (384, 384)


def test_twelve_bits_span_black_to_white(tmp_path):
    augment = Augmentation(**NO_COLOUR)
    data = DetectionDataModule(write_squares(tmp_path, white=4000, black=1000), 128, 4, augment=augment)
    assert data.card.window == (940, 4060)
    images = augment.apply(first_batch(data), data.card)
    assert (images.min(), images.max()) == pytest.approx((60 / 3120, 3060 / 3120), abs=1e-4)


def test_the_cache_keeps_to_its_budget_and_changes_no_batch(squares):
    whole, partial = (DetectionDataModule(squares, 128, 8, cache_gb=size) for size in (None, 40_000 / 2**30))
    assert partial.train_dataloader().images.file.nbytes == 3 * 96 * 128
    assert torch.equal(first_batch(whole)["pixels"], first_batch(partial)["pixels"])


@pytest.mark.parametrize(
    ("height", "width", "side", "size", "tiled"),
    [(200, 200, 60, (224, 224), False), (256, 2048, 80, (96, 736), False), (1500, 3000, 20, (256, 256), True)],
)
def test_defaults_follow_the_boxes(tmp_path, height, width, side, size, tiled):
    card = DetectionDataModule(write_squares(tmp_path, height, width, side, images=4)).card
    assert (card.image_size, card.tiling is not None) == (size, tiled)


def test_an_input_size_off_the_stride_names_the_next(squares):
    with pytest.raises(LsdiError, match=r"Try \[224, 224\]"):
        DetectionDataModule(squares, 200)
