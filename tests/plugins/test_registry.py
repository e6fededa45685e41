import json
import sys

import pytest
from tiny import TINY_MODEL, TINY_SIZE

import lsdi_lightning
from lsdi_lightning import registry
from lsdi_lightning.card import ModelCard
from lsdi_lightning.checkpoint import read_checkpoint, write_model
from lsdi_lightning.cli import main
from lsdi_lightning.errors import LsdiError
from lsdi_lightning.models.detector import Detector
from lsdi_lightning.slots import resolve

GATE = '''
from __future__ import annotations
from typing import TYPE_CHECKING
from torch import nn
if TYPE_CHECKING:
    from collections.abc import Callable

class Block(nn.Module):
    """A gate."""
    def __init__(self, channels: int, kernel: int = 3, squash: Callable | None = None):
        super().__init__()
        self.gate = nn.Conv2d(channels, 1, kernel, padding=kernel // 2)
    def forward(self, x):
        return x * self.gate(x).sigmoid()
'''


def listed(capsys):
    assert main(["blocks", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def saved_with(block, path):
    detector = Detector(2, (64, 64), **TINY_MODEL, attach={"p3": block})
    write_model(path, detector, ModelCard(("a", "b"), (64, 64)), None)
    return path


def test_an_installed_block_is_listed_and_imported_only_when_named(install, capsys):
    install("my-gate", "gate", GATE)
    Detector(2, (64, 64), **TINY_MODEL)
    assert "my_gate" not in sys.modules
    assert resolve("block", {"name": "gate", "kernel": "5"}, "slot") == {"name": "gate", "kernel": 5, "squash": None}
    parts = {part["name"]: part for part in listed(capsys)}
    assert (parts["gate"]["kind"], parts["gate"]["package"], parts["gate"]["summary"]) == (
        "block",
        "my-gate",
        "A gate.",
    )
    assert parts["ldconv"]["package"] == "lsdi-lightning"
    assert [name for name, part in parts.items() if part["error"] or not part["summary"]] == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent", "No module named 'absent'"),
        ("raise SystemExit(3)", "SystemExit"),
        ("Block = 3", "not a class"),
    ],
)
def test_a_broken_plugin_hurts_only_those_who_name_it(install, capsys, source, cause):
    install("broken", "bad", source)
    Detector(2, (64, 64), **TINY_MODEL)
    with pytest.raises(LsdiError, match=f"model.attach.p3: The block 'bad' from broken cannot be imported.*{cause}"):
        Detector(2, (64, 64), **TINY_MODEL, attach={"p3": "bad"})
    assert main(["blocks"]) == 0
    assert cause in capsys.readouterr().out


def test_of_two_packages_with_one_name_neither_wins(install, capsys):
    install("one", "gate", GATE)
    install("two", "gate", GATE.replace("= 3", "= 7"))
    with pytest.raises(LsdiError, match=r"claimed by (one and two|two and one)"):
        resolve("block", "gate", "slot")
    assert resolve("block", "two:gate", "slot")["kernel"] == 7
    assert [part["package"] for part in listed(capsys) if "claimed" in str(part["error"])] == ["one", "two"]


def test_a_plugin_file_that_is_now_installed_is_no_rival_to_itself(install, tmp_path):
    install("my-gate", "block", GATE)
    registry.load_plugin(tmp_path / "my_gate.py")
    assert registry.find("block", "block").package == "my-gate"
    assert registry.find("block", "my_gate.py:block").package == "my_gate.py"
    (tmp_path / "other.py").write_text(GATE)
    registry.load_plugin(tmp_path / "other.py")
    with pytest.raises(LsdiError, match=r"claimed by .*other\.py.*leave out --plugin"):
        registry.find("block", "block")


def test_a_checkpoint_still_opens_after_another_package_claims_its_blocks_name(install, tmp_path):
    file = saved_with("sam", tmp_path / "model.ckpt")
    install("rival", "sam", GATE)
    assert type(read_checkpoint(file).detector().attached["p3"]).__name__ == "SpatialAttention"


def test_a_checkpoint_names_the_package_that_it_lacks(install, tmp_path, monkeypatch):
    before = registry.entries()
    install("my-gate", "gate", GATE)
    file = saved_with("gate", tmp_path / "model.ckpt")
    monkeypatch.setattr(registry, "_installed", lambda: before)
    with pytest.raises(LsdiError, match=r"needs the block 'gate'.*Install the package my-gate"):
        read_checkpoint(file).detector()


def test_a_single_file_trains_and_its_checkpoint_never_runs_it(tmp_path, synthetic, capsys):
    plugin, mark = tmp_path / "my_block.py", tmp_path / "ran"
    plugin.write_text(GATE.replace("class Block", "class MyGate") + f"open({str(mark)!r}, 'w').close()")
    run = lsdi_lightning.fit(
        plugin=plugin,
        model=TINY_MODEL | {"attach": {"stage3": {"name": "my_gate", "kernel": 5}}},
        data={"root": synthetic, "image_size": TINY_SIZE},
        trainer={"max_steps": 1, "max_epochs": 1, "limit_train_batches": 1, "accelerator": "cpu"},
        report=False,
        output=tmp_path / "run",
    )
    registry._from_files.clear()
    mark.unlink()
    image = next(synthetic.rglob("*.[jp][pn]g"))
    predict = ["predict", f"--weights={run.best}", f"--source={image}", f"--output={tmp_path / 'found'}"]
    assert main(predict) == 1
    assert "--plugin my_block.py" in capsys.readouterr().err
    assert not mark.exists()
    assert main([*predict, f"--plugin={plugin}"]) == 0
    assert len(json.loads((tmp_path / "found" / "images.json").read_text())) == 1


def test_a_class_name_gives_the_name_and_the_kind(tmp_path):
    classes = ("ECAGate", "Conv3x3", "WideNeck", "_Helper", "MyBottleneck")
    (tmp_path / "parts.py").write_text(
        "from torch.nn import *\n" + "".join(f"class {c}(Module): ...\n" for c in classes)
    )
    found = {entry.name: entry.kind for entry in registry.load_plugin(tmp_path / "parts.py")}
    assert found == {"eca_gate": "block", "conv3x3": "block", "wide_neck": "neck", "my_bottleneck": "block"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "not a Python file"),
        ("x = 1\n1 / 0", "line 2, .*ZeroDivision"),
        ("def (", "SyntaxError"),
        ("", "no public"),
    ],
)
def test_a_wrong_plugin_file_is_explained(tmp_path, source, message):
    if source is not None:
        (tmp_path / "block.py").write_text(source)
    with pytest.raises(LsdiError, match=message):
        registry.load_plugin(tmp_path / "block.py")
