"""Pascal VOC: an XML file for each image."""

from xml.etree import ElementTree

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

CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Voc:
    """An XML file for each image."""

    def recognise(self, folder: Folder) -> str | None:
        def is_voc(name: str) -> bool:
            return bool(folder.matcher.for_file(name)) or b"<annotation>" in folder.read_bytes(name)

        return first_that(is_voc, folder.annotations(".xml"))

    def read(self, folder: Folder) -> Annotations:
        annotations = read_per_image(folder, folder.annotations(".xml"), lambda name: _parse(folder, name))
        if evidence := next((item.source for item in annotations.images if any(map(_zero_based, item.boxes))), None):
            folder.findings.add("zero_based", evidence)
        else:
            for item in annotations.images:
                item.boxes = [_on_pixel_edges(box) for box in item.boxes]
        return annotations


def _parse(folder: Folder, name: str) -> Labelled | None:
    root = ElementTree.fromstring(folder.read_bytes(name).lstrip())
    if root.tag.startswith("{"):
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]
    if root.tag != "annotation":
        if folder.matcher.for_file(name):
            raise ValueError(f"it starts with <{root.tag}>, not with VOC's <annotation>")
        return None
    size = root.find("size")
    return Labelled(
        [_box(item) for item in root.iter("object")],
        image=(root.findtext("filename") or "").strip(),
        size=(0, 0) if size is None else stated_size(size.findtext("width"), size.findtext("height")),
    )


def _box(item: ElementTree.Element) -> Box:
    name = class_name(item.findtext("name"))
    if (corners := item.find("bndbox")) is not None:
        values = [corners.findtext(corner) for corner in CORNERS]
        if not all(values):
            raise ValueError(f"a box of '{name}' lacks one of {', '.join(CORNERS)}")
        x1, y1, x2, y2 = numbers(values)
        return Box(name, x1, y1, x2, y2)
    xs, ys = (numbers(part.text for part in item.iterfind("polygon//*") if part.tag[0] == axis) for axis in "xy")
    if not xs or not ys:
        raise ValueError(f"an object of '{name}' has no <bndbox>")
    return enclosing(name, xs, ys)


def _zero_based(box: Box) -> bool:
    return box.x1 == 0 or box.y1 == 0 or bool(box.x1 % 1 or box.y1 % 1 or box.x2 % 1 or box.y2 % 1)


def _on_pixel_edges(box: Box) -> Box:
    """VOC counts pixels from 1 and includes the last, so the lower corner loses 1, whichever way round it stands."""
    name, x1, y1, x2, y2, _ = box
    return Box(name, x1 - (x1 <= x2), y1 - (y1 <= y2), x2 - (x1 > x2), y2 - (y1 > y2))
