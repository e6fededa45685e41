"""LabelMe: a JSON file of shapes for each image."""

import json
import math
from typing import Any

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
    stated_size,
)


class LabelMe:
    """A JSON file of shapes for each image."""

    def recognise(self, folder: Folder) -> str | None:
        return first_that(lambda name: b'"shapes"' in folder.read_bytes(name), folder.annotations(".json"))

    def read(self, folder: Folder) -> Annotations:
        return read_per_image(folder, folder.annotations(".json"), lambda name: _parse(folder, name))


def _parse(folder: Folder, name: str) -> Labelled | None:
    data = folder.read_bytes(name)
    if b'"shapes"' not in data and not folder.matcher.for_file(name):
        return None
    content = json.loads(data)
    boxes = []
    for shape in content["shapes"]:
        if box := _box(shape):
            boxes.append(box)
        else:
            folder.findings.add("unused_shape", name, str(shape["label"]))
    if content["shapes"] and not boxes:
        raise ValueError("it has only points, so its image is neither boxed nor defect-free")
    size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
    return Labelled(boxes, image=str(content.get("imagePath") or ""), size=size)


def _box(shape: dict[str, Any]) -> Box | None:
    name, kind = class_name(shape["label"]), shape.get("shape_type")
    xs, ys = (numbers(point[axis] for point in shape["points"]) for axis in (0, 1))
    if kind in ("point", "points") or len(xs) < 2:
        return None
    if kind == "circle":  # the centre, then a point on the rim
        radius = math.hypot(xs[1] - xs[0], ys[1] - ys[0])
        return Box(name, xs[0] - radius, ys[0] - radius, xs[0] + radius, ys[0] + radius)
    return enclosing(name, xs, ys)
