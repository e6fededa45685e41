"""COCO: a JSON file for a whole set, or for each split."""

import json
from typing import Any

from lsdi_lightning.data.folder import Folder
from lsdi_lightning.data.formats.base import (
    MALFORMED,
    Annotations,
    Box,
    Labelled,
    add_table,
    cause_of,
    class_name,
    enclosing,
    numbers,
    stated_size,
    table_split,
    whole_file,
)
from lsdi_lightning.data.layout import SPLIT_WORDS, base_of, natural_order

_NOT_COLUMNS = frozenset({"id", "file_name", "width", "height", "split", "coco_url", "flickr_url"})
_PLACEHOLDERS = frozenset({"background", "_background_", "__background__"})


class Coco:
    """A JSON file for the whole set, or for each split."""

    def recognise(self, folder: Folder) -> str | None:
        return next(iter(_files(folder)), None)

    def read(self, folder: Folder) -> Annotations:
        annotations = Annotations([])
        declared: dict[str, bool] = {}  # each class, and whether it looks like a placeholder
        for name in _files(folder) or folder.annotations(".json"):
            with whole_file(folder, name, "COCO"):
                content = json.loads(folder.read_bytes(name))
                categories = sorted(content["categories"], key=lambda item: natural_order(_key(item["id"])))
                classes = {key: class_name(item["name"]) for key, item in _by_id(categories, "categories").items()}
                parents = {
                    item.get("supercategory") for item in categories if item.get("supercategory") != item["name"]
                }
                declared |= {each: each in parents or each.lower() in _PLACEHOLDERS for each in classes.values()}
                add_table(folder, annotations, name, _images(folder, name, content, classes, annotations))
        used = {box.name for item in annotations.images for box in item.boxes}
        annotations.classes = [name for name, placeholder in declared.items() if name in used or not placeholder]
        folder.findings.add_all("placeholder_class", (name for name in declared if name not in annotations.classes))
        return annotations


def _files(folder: Folder) -> list[str]:
    def is_coco(name: str) -> bool:
        with whole_file(folder, name, "JSON"):
            data = folder.read_bytes(name)
        has_boxes = b'"annotations"' in data or not data.rstrip().endswith(b"}")  # or had, before it was cut short
        return b'"images"' in data and b'"file_name"' in data and has_boxes

    names = [name for name in folder.annotations(".json") if not folder.matcher.for_file(name)]
    instances = [name for name in names if base_of(name).startswith("instances")]
    other_tasks = ("captions", "person_keypoints", "stuff", "panoptic") if instances else ()
    return [name for name in names if not base_of(name).startswith(other_tasks) and is_coco(name)]


def _images(
    folder: Folder, source: str, content: dict[str, Any], classes: dict[str, str], annotations: Annotations
) -> list[Labelled]:
    split = table_split(folder, source)
    images = {
        key: Labelled(
            [],
            image=str(image["file_name"]).strip(),
            size=stated_size(image.get("width"), image.get("height")),
            split=SPLIT_WORDS.get(str(image.get("split")), split),
            columns={
                column: str(value)
                for column, value in image.items()
                if column not in _NOT_COLUMNS and isinstance(value, str | int)
            },
        )
        for key, image in _by_id(content["images"], "images").items()
    }
    broken = set()
    for item in content["annotations"]:
        if (key := _key(item["image_id"])) not in images:
            folder.findings.add("missing_image", f"image id {key}", f"in {source}")
            continue
        try:
            images[key].boxes.append(_box(item, classes))
        except MALFORMED as error:
            folder.findings.add("unreadable_annotation", images[key].image, f"in {source}, {cause_of(error)}")
            annotations.left_out.update(folder.matcher.for_path(images[key].image, split))
            broken.add(key)
    return [image for key, image in images.items() if key not in broken]


def _box(item: dict[str, Any], classes: dict[str, str]) -> Box:
    if (name := classes.get(_key(item["category_id"]))) is None:
        raise ValueError(f"category {item['category_id']} is not among the categories")
    crowd = str(item.get("iscrowd")).lower() in ("1", "1.0", "true")
    if corners := item.get("bbox"):
        if not isinstance(corners, list) or len(corners) != 4:
            raise ValueError("a bbox is not a list of four numbers")
        x, y, width, height = numbers(corners)
        return Box(name, x, y, x + width, y + height, crowd)
    outline = item.get("segmentation")
    if not outline or not isinstance(outline, list):
        raise ValueError("an annotation has neither a bbox nor a polygon")
    points = numbers(value for part in outline for value in (part if isinstance(part, list) else [part]))
    return enclosing(name, points[::2], points[1::2], crowd)


def _by_id(items: list[dict[str, Any]], what: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for item in items:
        if found.setdefault(_key(item["id"]), item) != item:
            raise ValueError(f"two {what} have the id {item['id']}")
    return found


def _key(identifier: Any) -> str:
    """Converters write one id as 1, 1.0 and "1"."""
    return str(identifier).removesuffix(".0")
