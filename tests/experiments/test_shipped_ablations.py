from pathlib import Path

import pytest
import yaml

from lsdi_lightning.arguments import config_path
from lsdi_lightning.experiments.design import read_design
from lsdi_lightning.models.detector import resolve_architecture
from lsdi_lightning.training.command_line import with_slots_merged

SLOTS = ("backbone", "neck", "head", "attach")


def models_of(name):
    """Each variant's resolved architecture, and the name of its loss."""
    models = []
    for variant in read_design(f"ablations/{name}").variants:
        words = (word.partition("=") for word in with_slots_merged(variant.arguments))
        slots = {key.removeprefix("--model."): yaml.safe_load(value) for key, _, value in words}
        loss = slots["box_loss"] if isinstance(slots["box_loss"], str) else slots["box_loss"]["name"]
        models.append(resolve_architecture(**{key: slots[key] for key in SLOTS}) | {"loss": loss})
    return models


def test_the_ten_rows_of_yolo_lsdi():
    rows = [
        "A" * (m["backbone"]["pool"]["name"] == "amsppf")
        + "D" * (m["backbone"]["attention"]["name"] == "dsam")
        + "L" * (m["backbone"]["downsample"]["name"] == m["neck"]["downsample"]["name"] == "ldconv")
        + "I" * (m["loss"] == "inner_ciou")
        for m in models_of("lsdi")
    ]
    assert rows == ["", "A", "D", "L", "I", "ADL", "ADI", "ALI", "DLI", "ADLI"]


def test_the_modules_of_dcl_yolo_come_in_every_combination():
    rows = [
        "D" * (m["backbone"]["stage"]["name"] == "dafcm")
        + "G" * (m["neck"]["fuse"]["name"] == "gdcf")
        + "E" * (m["neck"]["name"] == "eecsff")
        for m in models_of("dcl-modules")
    ]
    assert rows == ["", "D", "G", "E", "DG", "DE", "GE", "DGE"]


@pytest.mark.parametrize("name", ["models", "dcl-fusion", "dcl-split-ratio", "dcl-dilations"])
def test_the_variants_differ_and_one_is_dcl_yolo(name):
    paper = yaml.safe_load(Path(config_path("models/dcl" if name == "models" else "paper/dcl")).read_text())["model"]
    models = models_of(name)
    assert resolve_architecture(**{key: paper[key] for key in SLOTS}) | {"loss": "ciou"} in models
    assert len(set(map(str, models))) == len(models)


def test_the_ldconv_ablation_changes_one_thing_at_a_time():
    found = [[m[part]["downsample"] for part in ("backbone", "neck")] for m in models_of("lsdi-ldconv")]
    assert all(backbone == neck for backbone, neck in found)
    rows = [(slot["name"], slot.get("taps"), slot.get("offset_lr")) for slot, _ in found]
    assert rows == [("ldconv", 6, 0.1), ("conv", None, None), ("ldconv", 6, 0.0), ("ldconv", 9, 0.1)]
