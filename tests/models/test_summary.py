import json

import pytest
from tiny import TINY_MODEL

import lsdi_lightning
from lsdi_lightning.card import ModelCard
from lsdi_lightning.checkpoint import write_model
from lsdi_lightning.cli import main
from lsdi_lightning.models.cost import count_parameters
from lsdi_lightning.models.detector import Detector


@pytest.mark.parametrize(
    ("words", "params", "gflops"),
    [
        ("--config neu --config paper/lsdi", 2_705_860, 6.113),
        ("--config neu --config models/lsdi --data.image_size 640", 2_705_860, 6.113),
        ("--config neu --config models/yolo11 --data.image_size 640", 2_590_994, 6.315),
        ("--config neu-best", 4_025_834, 1.377),
        ("--config paper/dcl --data.classes [a,b,c,d]", 1_919_355, 5.469),
    ],
)
def test_a_config_with_classes_needs_no_data(capsys, words, params, gflops):
    assert main(["summary", "--json", *words.split()]) == 0
    cost = json.loads(capsys.readouterr().out)
    assert (cost["params"], cost["gflops"]) == (params, pytest.approx(gflops, abs=0.002))
    assert (cost["gflops_total"] > cost["gflops"]) == ("neu-best" not in words)  # it alone has no attention
    assert sum(layer["params"] for layer in cost["layers"]) == params
    assert sum(layer["gflops"] for layer in cost["layers"]) == pytest.approx(cost["gflops"])


def test_a_checkpoint_is_counted_at_its_own_size_or_another(tmp_path, capsys):
    detector, file = Detector(2, (64, 64), **TINY_MODEL, attach={"p3": "conv"}), tmp_path / "model.ckpt"
    write_model(file, detector, ModelCard(("a", "b"), (64, 64)), None)
    small, large = lsdi_lightning.summary(weights=file), lsdi_lightning.summary(weights=file, data={"image_size": 128})
    assert large.gflops == pytest.approx(4 * small.gflops)
    assert sum(layer.gflops for layer in small.layers) == pytest.approx(small.gflops)
    assert main(["summary", "--weights", str(file)]) == 0
    assert f"{count_parameters(detector):,} parameters" in capsys.readouterr().out


def test_without_classes_it_asks_for_them(capsys):
    assert main(["summary", "--config", "models/dcl"]) == 1
    assert "--data.classes" in capsys.readouterr().err


def test_the_default_model_is_models_timm_until_a_backbone_is_named():
    summary, data = lsdi_lightning.summary, {"classes": list("abcdef")}
    assert summary(data=data) == summary("models/timm", data=data)
    changed = {"backbone": {"pool": "sppf"}, "neck": {"stride4": True}}
    assert summary(data=data, model=changed) == summary("models/timm", data=data, model=changed)
    assert summary(data=data, model={"backbone": "yolo11"}).params == 2_590_994
