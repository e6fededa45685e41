"""From what a user wants of a model to a threshold for each class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lsdi_lightning.card import DEFAULT_THRESHOLD, SCORE_FLOOR, ModelCard
from lsdi_lightning.checkpoint import read_checkpoint, write_checkpoint
from lsdi_lightning.data.records import Record
from lsdi_lightning.errors import LsdiError
from lsdi_lightning.evaluation.curves import ClassCurve
from lsdi_lightning.evaluation.matching import Matching

_NO_CLEAN_IMAGES = (
    "A false-alarm rate is measured on defect-free images, and the validation split has none. "
    "Give a folder of them with --data.clean, or ask for a recall instead."
)
_SLACK = 1e-9  # 0.07 * 100 is not 7
_CERTAIN = 100.0  # above any other margin in log-odds: no threshold bars a score of 1, whatever its class


class Choice(NamedTuple):
    thresholds: list[float]
    unmet: list[str]  # where the target could not be met or shown, and what was done instead


@dataclass(frozen=True)
class OperatingPoint:
    """What the thresholds are chosen for, on the validation split. With no target, each class's best F1.

    Args:
        recall: Each class finds at least this share of its true boxes, such as 0.95.
        false_alarms: At most this share of the defect-free images fail, such as 0.01.
    """

    recall: float | None = None
    false_alarms: float | None = None

    def __post_init__(self) -> None:
        if self.recall is not None and self.false_alarms is not None:
            raise LsdiError("Ask for operating_point.recall or operating_point.false_alarms: one decides the other.")
        if self.recall is not None and not 0 < self.recall <= 1:
            raise LsdiError(f"operating_point.recall is a share above 0 and up to 1, such as 0.95, not {self.recall}.")
        if self.false_alarms is not None and not 0 <= self.false_alarms < 1:
            raise LsdiError(
                f"operating_point.false_alarms is a share from 0 to below 1, such as 0.01, not {self.false_alarms}."
            )

    def __str__(self) -> str:
        if self.false_alarms is not None:
            return f"a false-alarm rate of at most {self.false_alarms:g} on defect-free images"
        return "the best F1 of each class" if self.recall is None else f"a recall of {self.recall:g} in each class"

    def check(self, records: Sequence[Record]) -> None:
        """Refuse, before any work is done, a target that this validation split cannot measure at all."""
        if self.false_alarms is not None and all(len(record.labels) for record in records):
            raise LsdiError(_NO_CLEAN_IMAGES)

    def choose(self, matching: Matching, curves: Sequence[ClassCurve], classes: Sequence[str]) -> Choice:
        if self.recall is not None:
            return _for_recall(self.recall, curves, classes)
        best_f1 = [curve.best_f1_threshold() or DEFAULT_THRESHOLD for curve in curves]
        if self.false_alarms is None:
            return Choice(best_f1, [])
        if not matching.defect_free.any():  # part of a split may be scored, as with `limit_val_batches`
            return Choice(best_f1, [f"{_NO_CLEAN_IMAGES} The thresholds are those of the best F1."])
        return _for_false_alarms(self.false_alarms, matching, np.array(best_f1))


def save_thresholds(source: str | Path, card: ModelCard, target: Path) -> Path:
    """Write a copy of the checkpoint `source` that has the thresholds of `card`."""
    if target.exists():
        raise LsdiError(f"{target} exists, and nothing is overwritten. Give another --output.")
    content = read_checkpoint(source).content
    content["lsdi"]["card"]["thresholds"] = card.to_dict()["thresholds"]
    write_checkpoint(target, content)
    return target


def _for_recall(target: float, curves: Sequence[ClassCurve], classes: Sequence[str]) -> Choice:
    choice = Choice([], [])
    for name, curve in zip(classes, curves, strict=True):
        needed = max(1, math.ceil(target * curve.boxes - _SLACK))
        threshold = curve.threshold_that_finds(needed) or DEFAULT_THRESHOLD
        choice.thresholds.append(threshold)
        precision, recall, _ = curve.at(threshold)
        if not curve.boxes:
            choice.unmet.append(f"{name} has no validation boxes to show a recall. Its threshold stays {threshold}.")
        elif curve.hits.sum() < needed:
            choice.unmet.append(
                f"{name} cannot reach a recall of {target:g} at any threshold. The nearest, which is used, is "
                f"{recall:.3f}, at a precision of {precision:.3f}."
            )
        elif needed == curve.boxes and target < 1:
            choice.unmet.append(
                f"{name} has too few validation boxes to show a recall of {target:g}: that takes "
                f"{math.ceil(1 / (1 - target) - _SLACK)}, and it has {curve.boxes}. The nearest that they can show are "
                f"{1 - 1 / curve.boxes:.3f} and 1, which is used."
            )
    return choice


def _for_false_alarms(target: float, matching: Matching, start: np.ndarray) -> Choice:
    """Move all thresholds together from `start`, by one step in log-odds, to the lowest that meet the target."""
    margins = _log_odds(matching.scores) - _log_odds(start)[matching.found.labels]
    margins[matching.scores >= 1] = _CERTAIN
    strongest = np.full(matching.images, -np.inf)
    np.maximum.at(strongest, matching.found.images, margins)
    alarms = np.sort(strongest[matching.defect_free])[::-1]
    clean, hits = len(alarms), margins[matching.outcomes[0] >= 0]
    barred = alarms[min(math.floor(target * clean + _SLACK), clean - 1)]  # this image must pass

    unmet = []
    if len(hits) and hits.max() <= barred:
        barred = margins[margins < hits.max()].max(initial=hits.max() - 1)
        unmet.append(
            f"The model meets a false-alarm rate of {target:g} only by finding nothing. The nearest rate at which it "
            f"finds a defect, which is used, is {np.mean(alarms > barred):.3f}."
        )
    elif 0 < target * clean < 1 - _SLACK:
        unmet.append(
            f"Too few defect-free validation images to show a false-alarm rate of {target:g}: that takes "
            f"{math.ceil(1 / target - _SLACK)}, and there are {clean}. The nearest that they can show are "
            f"{1 / clean:.3f} and 0, which is used."
        )
    if barred < (weakest := hits.min(initial=0.0)):  # nothing is gained below the weakest hit
        barred = max(barred, margins[margins < weakest].max(initial=weakest - 1))
    higher = margins[margins > barred]
    step = (barred + min(higher.min(initial=np.inf), barred + 2)) / 2
    thresholds = 1 / (1 + np.exp(-_log_odds(start) - step))
    # Scores are compared in float32, where a threshold between two near ties can round onto the wrong side.
    is_kept, labels, scores = margins > barred, matching.found.labels, matching.scores
    np.minimum.at(thresholds, labels[is_kept], scores[is_kept])
    np.maximum.at(thresholds, labels[~is_kept], np.nextafter(scores[~is_kept], np.float32(1)))
    return Choice(thresholds.clip(min=SCORE_FLOOR).tolist(), unmet)


def _log_odds(scores: np.ndarray) -> np.ndarray:
    clipped = scores.astype(float).clip(1e-9, 1 - 1e-9)
    return np.log(clipped / (1 - clipped))
