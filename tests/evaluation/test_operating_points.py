from dataclasses import replace

import numpy as np
import pytest
from evaluation.scenes import cell, random_images, scene
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from lsdi_lightning.checkpoint import read_checkpoint
from lsdi_lightning.errors import LsdiError
from lsdi_lightning.evaluation.operating_point import OperatingPoint, save_thresholds

# Five true boxes. Best score first, the detections are: hit, hit, false, hit, false, false, false, hit.
RANKED = [(0, 0.9), (1, 0.8), (6, 0.7), (2, 0.6), (7, 0.5), (8, 0.4), (9, 0.3), (3, 0.2)]
DEFECTIVE = ([(0, cell(number)) for number in range(5)], [(0, cell(place), score) for place, score in RANKED])


def choose(images, **target):
    return scene(images, "a").with_thresholds(OperatingPoint(**target))


def clean(*scores, silent=0):
    return [([], [(0, cell(0), score)]) for score in scores] + [([], [])] * silent


@pytest.mark.parametrize(
    ("target", "threshold", "precision", "recall"),
    [
        ({}, 0.55, 3 / 4, 3 / 5),
        ({"recall": 0.4}, 0.75, 1, 2 / 5),
        ({"recall": 0.41}, 0.55, 3 / 4, 3 / 5),
        ({"recall": 0.8}, 0.15, 1 / 2, 4 / 5),
    ],
)
def test_worked_thresholds(target, threshold, precision, recall):
    scores = choose([DEFECTIVE], **target)
    assert (*scores.card.thresholds, *scores.curves[0].at(threshold)[:2]) == pytest.approx(
        (threshold, precision, recall)
    )
    assert not scores.unmet


def test_a_recall_out_of_reach_is_said_with_the_nearest():
    scores = choose([DEFECTIVE], recall=0.9)
    (sentence,) = scores.metrics["operating_point"]["unmet"]
    assert "cannot reach a recall of 0.9" in sentence
    assert "is 0.800, at a precision of 0.500" in sentence
    assert scores.metrics["recall"] == 0.8


def test_a_recall_that_too_few_boxes_cannot_show_is_said():
    truth = [(0, cell(number)) for number in range(5)]
    scores = scene([(truth, [(*row, 0.9) for row in truth])]).with_thresholds(OperatingPoint(recall=0.99))
    assert "takes 100, and it has 5" in scores.unmet[0]
    assert "0.800 and 1" in scores.unmet[0]
    assert "b has no validation boxes" in scores.unmet[1]


@pytest.mark.parametrize(
    ("target", "alarms", "low", "high"), [(0, 0, 0.75, 0.8), (0.1, 1, 0.45, 0.5), (0.29, 2, 0.25, 0.3)]
)
def test_worked_false_alarm_rates(target, alarms, low, high):
    scores = choose([DEFECTIVE, *clean(0.75, 0.45, 0.25, silent=7)], false_alarms=target)
    assert low < scores.card.thresholds[0] < high
    assert scores.per_image.false_alarms == (alarms, 10)
    assert not scores.unmet


def test_a_loose_false_alarm_rate_stops_below_the_weakest_hit():
    scores = choose([DEFECTIVE, *clean(0.05, 0.01, silent=2)], false_alarms=0.5)
    assert 0.05 < scores.card.thresholds[0] < 0.2


def test_a_false_alarm_rate_that_too_few_images_cannot_show_is_said():
    scores = choose([DEFECTIVE, *clean(0.65, silent=9)], false_alarms=0.01)
    assert "takes 100, and there are 10. The nearest that they can show are 0.100 and 0" in scores.unmet[0]
    assert scores.per_image.false_alarms == (0, 10)


def test_a_false_alarm_rate_that_only_blindness_meets_is_said():
    scores = choose([DEFECTIVE, *clean(0.99, 0.95, silent=8)], false_alarms=0.1)
    assert "only by finding nothing" in scores.unmet[0]
    assert "is 0.200" in scores.unmet[0]
    assert (scores.per_image.false_alarms, scores.metrics["recall"]) == ((2, 10), 0.2)


def test_a_false_alarm_rate_needs_defect_free_images():
    with pytest.raises(LsdiError, match=r"--data\.clean"):
        OperatingPoint(false_alarms=0.01).check(scene([DEFECTIVE]).records)


@pytest.mark.parametrize(
    "target", [{"recall": 95}, {"recall": 0}, {"recall": np.nan}, {"false_alarms": 1}, {"recall": 1, "false_alarms": 0}]
)
def test_a_senseless_target_is_refused(target):
    with pytest.raises(LsdiError, match="operating_point"):
        OperatingPoint(**target)


def test_thresholds_are_never_chosen_on_the_test_split():
    with pytest.raises(LsdiError, match="never on test"):
        scene([DEFECTIVE], split="test").with_thresholds(OperatingPoint())


@settings(max_examples=40)
@given(seed=st.integers(0, 10_000), share=st.floats(0.01, 0.99), decimals=st.sampled_from([1, 6]))
@example(seed=1277, share=0.125, decimals=1)  # defect-free images with a score of 1
@example(seed=1409, share=0.3, decimals=1)  # two classes tie in log-odds, but for rounding
def test_a_target_is_met_or_said_to_be_unmet(seed, share, decimals):
    scores = scene(random_images(seed, images=30, decimals=decimals, clean=0.4), "abc")
    assume(all(curve.hits.any() for curve in scores.curves))
    by_alarms = scores.with_thresholds(OperatingPoint(false_alarms=share))
    assert by_alarms.per_image.false_alarms.value <= share + 1e-9 or "finding nothing" in by_alarms.unmet[0]
    by_recall, by_f1 = (scores.with_thresholds(OperatingPoint(recall)).card.thresholds for recall in (share, None))
    for curve, for_recall, for_f1 in zip(scores.curves, by_recall, by_f1, strict=True):
        precision, recall, f1 = curve.at(curve.scores)
        wanted = recall >= min(share, recall.max()) - 1e-9
        assert curve.at(for_recall)[:2].tolist() == [precision[wanted][0], recall[wanted][0]]
        assert curve.at(for_f1)[2] == f1.max()


def test_new_thresholds_go_into_a_copy(trained, tmp_path):
    before, source = trained.best.read_bytes(), read_checkpoint(trained.best)
    card = replace(source.card, thresholds=(0.125,) * len(source.card.classes))
    copy = read_checkpoint(save_thresholds(trained.best, card, tmp_path / "best.ckpt"))
    assert (copy.card, copy.data) == (card, source.data)
    assert all(copy.weights[name].equal(tensor) for name, tensor in source.weights.items())
    with pytest.raises(LsdiError, match="nothing is overwritten"):
        save_thresholds(trained.best, card, trained.best)
    assert trained.best.read_bytes() == before
