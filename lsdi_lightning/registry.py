"""Finds blocks and other parts by name. Built-in, installed and single-file plugins stand on equal terms."""

import inspect
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from traceback import extract_tb
from typing import Any

from lsdi_lightning.errors import LsdiError, suggest

GROUPS = {
    "block": "lsdi.blocks",
    "backbone": "lsdi.backbones",
    "neck": "lsdi.necks",
    "head": "lsdi.heads",
    "loss": "lsdi.losses",
    "format": "lsdi.formats",
}


@dataclass(frozen=True)
class Entry:
    """A registered name. Its code is imported only by `load`."""

    kind: str
    name: str
    package: str  # a distribution's name, or a plugin file's
    importer: Callable[[], Any]

    def load(self) -> Any:
        try:
            factory = self.importer()
            if not callable(factory):
                raise TypeError(f"its entry point names a {type(factory).__name__}, not a class or a function")
            return factory
        except (Exception, SystemExit) as error:
            raise LsdiError(
                f"The {self.kind} '{self.name}' from {self.package} cannot be imported: "
                f"{type(error).__name__}: {error}\nRepair or reinstall {self.package}."
            ) from error


_from_files: dict[Path, list[Entry]] = {}


@cache
def _installed() -> list[Entry]:
    points = entry_points()
    return [
        Entry(kind, point.name, point.dist.name if point.dist else point.module, point.load)
        for kind, group in GROUPS.items()
        for point in points.select(group=group)
    ]


def entries(kind: str | None = None) -> list[Entry]:
    """Everything registered, or everything of one kind."""
    known = _installed() + [entry for from_file in _from_files.values() for entry in from_file]
    return [entry for entry in known if kind in (None, entry.kind)]


def find(kind: str, name: str) -> Entry:
    """The entry called `name`, or `package:name` where two packages claim the name."""
    package, _, bare = name.rpartition(":")
    found = [entry for entry in entries(kind) if entry.name == bare and package in ("", entry.package)]
    if not found:
        others = sorted({entry.kind for entry in entries() if entry.name == name})
        raise LsdiError(
            f"There is no {kind} called '{name}'. {suggest(bare, {entry.name for entry in entries(kind)})}\n"
            + (f"'{name}' is a {others[0]}." if others else "A plugin's names need its package installed, or --plugin.")
        )
    in_file = any(entry.package.endswith(".py") for entry in found)
    # Once a plugin file is installed as a package, its runs' configs still name the file too.
    if len(found) > 1 and not (in_file and len({_source_file(entry) for entry in found}) == 1):
        remedy = "leave out --plugin, or rename the class in the file. One whose name starts with _ is not registered"
        raise LsdiError(
            f"The {kind} name '{name}' is claimed by {' and '.join(entry.package for entry in found)}. Write "
            f"{' or '.join(f'{entry.package}:{bare}' for entry in found)}, or {remedy if in_file else 'uninstall one'}."
        )
    return found[0]


def _source_file(entry: Entry) -> Path:
    return Path(getattr(inspect.getmodule(entry.load()), "__file__", "")).resolve()


def load_plugin(path: str | Path) -> list[Entry]:
    """Run a Python file and register the public torch modules that it defines.

    `MyGate` becomes the block `my_gate`. A class whose name ends in Backbone, Neck, Head or Loss is of that kind.
    """
    from torch import nn

    file = Path(path).resolve()
    if file in _from_files:
        return _from_files[file]
    spec = spec_from_file_location(f"lsdi_plugin_{len(_from_files)}_{file.stem}", file)
    if spec is None or spec.loader is None or not file.is_file():
        raise LsdiError(f"The plugin {path} is not a Python file. Give --plugin the path of a .py file.")
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        lines = [f", line {frame.lineno}," for frame in extract_tb(error.__traceback__) if frame.filename == str(file)]
        place = f"{path}{lines[-1] if lines else ''}"
        raise LsdiError(f"The plugin {place} cannot be imported: {type(error).__name__}: {error}") from error
    found = [
        _file_entry(file, name, value)
        for name, value in inspect.getmembers(module, inspect.isclass)
        if issubclass(value, nn.Module) and value.__module__ == spec.name and not name.startswith("_")
    ]
    if not found:
        raise LsdiError(f"The plugin {path} defines no public subclass of torch.nn.Module.")
    _from_files[file] = found
    return found


def _file_entry(file: Path, class_name: str, factory: type) -> Entry:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", class_name).lower()
    suffix = name.rpartition("_")[2]
    return Entry(
        suffix if suffix in ("backbone", "neck", "head", "loss") else "block", name, file.name, lambda: factory
    )
