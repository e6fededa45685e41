"""YOLO: a text file for each image, with a class number and fractions of the image's size on each line."""

import re

from lsdi_lightning.data.folder import Folder
from lsdi_lightning.data.formats.base import (
    Annotations,
    Box,
    Labelled,
    class_name,
    enclosing,
    first_that,
    numbers,
    read_per_image,
    whole_file,
)
from lsdi_lightning.data.formats.yolo_yaml import MAX_CLASSES, declared_classes, find_yaml, listed_splits
from lsdi_lightning.data.layout import IMAGE_WORDS, base_of, parent_of, place_of, split_of_folder
from lsdi_lightning.errors import LsdiError

_CLASS_FILES = ("classes.txt", ".names", "_darknet.labels")
_FARTHEST = 2  # a fraction may stray past 1, but not this far


class Yolo:
    """A text file for each image."""

    def recognise(self, folder: Folder) -> str | None:
        def is_label(name: str) -> bool:
            first_line = folder.read_bytes(name)[:200].decode(errors="ignore").strip().replace("\0", "").splitlines()[0]
            return bool(_looks_like_label(first_line) and folder.matcher.for_file(name))

        described = find_yaml(folder)
        if described and (
            folder.chosen == described[0] or not (folder.chosen or folder.files(".xml", ".json", ".csv"))
        ):
            return described[0]
        return first_that(is_label, [name for name in folder.annotations(".txt") if folder.stamps[name][0]])

    def read(self, folder: Folder) -> Annotations:
        yaml_name, description = find_yaml(folder) or ("", {})
        lists = listed_splits(folder, yaml_name, description)
        classes = declared_classes(folder, yaml_name, description) or _class_file(folder)
        keypoints = "kpt_shape" in description

        def parse(name: str) -> Labelled | None:
            if not folder.matcher.for_file(name) and not _is_stray_label(folder, name):
                return None
            rows = enumerate(map(str.split, folder.read_text(name).splitlines()), 1)
            boxes = []
            for line, cells in rows:
                if len(cells) == 6 and not keypoints:
                    folder.findings.add("extra_column", name)
                if cells and not cells[0].startswith("#"):
                    try:
                        boxes.append(_box(cells[:5] if keypoints or len(cells) == 6 else cells, classes))
                    except ValueError as error:
                        raise ValueError(f"line {line}: {error}") from error
            return Labelled(boxes)

        files = folder.files(".txt") if folder.chosen == yaml_name else folder.annotations(".txt")
        annotations = read_per_image(folder, files, parse)
        annotations.relative, annotations.numbered, annotations.lists = True, not classes, lists
        if not classes:
            highest = max((int(box.name) for item in annotations.images for box in item.boxes), default=-1)
            classes = [str(number) for number in range(highest + 1)]
        annotations.classes = list(dict.fromkeys(classes))
        if folder.chosen in (None, yaml_name):
            _add_background(folder, annotations)
        return annotations


def _box(cells: list[str], classes: list[str]) -> Box:
    if len(cells) < 5 or len(cells) % 2 == 0:
        raise ValueError(f"{len(cells)} values, where a class and a box or a polygon were expected, between spaces")
    number, *values = numbers(cells)
    if number % 1 or not 0 <= number < (len(classes) or MAX_CLASSES):
        raise ValueError(f"the class {cells[0]} is not a whole number from 0 to {(len(classes) or MAX_CLASSES) - 1}")
    if max(values) > _FARTHEST:
        raise ValueError(f"{max(values):g} is not a fraction of the image's size")
    name = classes[int(number)] if classes else str(int(number))
    if len(values) > 4:
        return enclosing(name, values[::2], values[1::2])
    x, y, width, height = values
    return Box(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _looks_like_label(line: str) -> bool:
    cells = re.split(r"[\s,;]+", line.strip())
    return len(cells) >= 5 and all(re.fullmatch(r"[\d.eE+-]+", cell) for cell in cells[1:5])


def _is_stray_label(folder: Folder, name: str) -> bool:
    """Whether a text file without an image is a label file, and not a list or a note."""
    try:
        return _looks_like_label(folder.read_text(name).strip()[:200].partition("\n")[0])
    except ValueError:
        return False


def _class_file(folder: Folder) -> list[str]:
    found: dict[tuple[str, ...], str] = {}
    for name in folder.files(*_CLASS_FILES):
        if base_of(name).lower() != "predefined_classes.txt":  # LabelImg's menu, not the classes in use
            with whole_file(folder, name, "a list of classes"):
                lines = folder.read_text(name).splitlines()
                found[tuple(class_name(line) for line in lines if line.strip())] = name
    longest = max(found, key=len, default=())
    for classes, name in found.items():  # LabelImg's list grows as labelling goes on
        if classes != longest[: len(classes)]:
            raise LsdiError(
                f"{folder.path(name)} and {folder.path(found[longest])} number the classes differently. "
                "Remove the wrong one, or give --data.root a folder that holds only one of them."
            )
    return list(longest)


def _add_background(folder: Folder, annotations: Annotations) -> None:
    """Images without a label file are background, unless they lie apart or their whole split is unlabelled."""
    known = {item.image for item in annotations.images} | annotations.left_out
    places = {place_of(parent) for parent in set(map(parent_of, known))}
    homes = {_home(parent) for parent in set(map(parent_of, known))} - {None}
    splits = {split_of_folder(parent) for parent in set(map(parent_of, known))}
    listed = set().union(*(images for images in annotations.lists.values() if not images.isdisjoint(known)))
    for image in folder.images:
        if image in known:
            continue
        parent = parent_of(image)
        among_labelled = place_of(parent) in places or (_home(parent) in homes and split_of_folder(parent) in splits)
        if image in listed if annotations.lists else among_labelled:
            annotations.images.append(Labelled([], image))
            folder.findings.add("background", image)


def _home(parent: str) -> str | None:
    """The enclosing `images` folder, if there is one."""
    parts = parent.split("/")
    depths = [depth for depth, part in enumerate(parts, 1) if part.lower() in IMAGE_WORDS]
    return "/".join(parts[: depths[-1]]) if depths else None
