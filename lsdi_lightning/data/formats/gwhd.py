"""The Global Wheat Head tables: a row for each box (2020), or a row for each image (2021)."""

import csv
import io
import re

from lsdi_lightning.data.folder import Folder
from lsdi_lightning.data.formats.base import (
    MALFORMED,
    Annotations,
    Box,
    Labelled,
    add_table,
    cause_of,
    numbers,
    stated_size,
    table_split,
    whole_file,
)

CLASS = "wheat_head"
_HEADER = re.compile(r"^(?=.*image.?id)(?=.*bbox)|^(?=.*image.?name)(?=.*boxes.?string)", re.IGNORECASE)
_NOT_COLUMNS = frozenset({"imageid", "imagename", "bbox", "boxesstring", "width", "height"})
_CLASS_COLUMNS = frozenset({"class", "classname", "label", "category", "categoryid"})


class Gwhd:
    """The CSV tables of Global Wheat Head Detection."""

    def recognise(self, folder: Folder) -> str | None:
        return next(iter(_tables(folder)), None)

    def read(self, folder: Folder) -> Annotations:
        annotations = Annotations([], [CLASS])
        for name in _tables(folder):
            with whole_file(folder, name, "a GWHD table"):
                add_table(folder, annotations, name, _images(folder, name, annotations))
        return annotations


def _tables(folder: Folder) -> list[str]:
    def has_header(name: str) -> bool:
        with open(folder.path(name), encoding="utf-8", errors="ignore") as file:  # noqa: PTH123
            head = file.read(4096).replace("\0", "")  # so that UTF-16 is recognised, and refused by name
        return any(map(_HEADER.search, head.splitlines()))

    return list(filter(has_header, folder.annotations(".csv", ".tsv")))


def _images(folder: Folder, source: str, annotations: Annotations) -> list[Labelled]:
    images: dict[object, Labelled] = {}
    broken, split = set(), table_split(folder, source)
    for line, cells, titles in _rows(folder.read_text(source)):
        row = dict(zip(titles, cells, strict=False))
        image = row.get("imagename") or row.get("imageid", "")
        try:
            if any(cells[len(titles) :]):
                raise ValueError("it has more cells than the header; put the box in quotes")
            boxes = _corners(row["boxesstring"]) if "boxesstring" in titles else _corner_and_size(row["bbox"])
        except MALFORMED as error:
            folder.findings.add("unreadable_annotation", image or source, f"{source} line {line}, {cause_of(error)}")
            annotations.left_out.update(folder.matcher.for_path(image))
            broken.add(image)
            continue
        if (key := line if "boxesstring" in titles else image) not in images:
            columns = {titles[title]: value for title, value in row.items() if title not in _NOT_COLUMNS}
            if domain := row.get("domain") or row.get("source"):  # one column, renamed between the years
                columns |= {"domain": domain, "source": domain}
            size = stated_size(row.get("width"), row.get("height"))
            images[key] = Labelled([], image, size=size, split=split, columns=columns)
        images[key].boxes += boxes
    return [item for item in images.values() if item.image not in broken]


def _rows(text: str) -> list[tuple[int, list[str], dict[str, str]]]:
    """Each row's line number and cells, and the header: plain titles to written ones."""
    lines = io.StringIO(text, newline=None).readlines()
    if (start := next((number for number, line in enumerate(lines) if _HEADER.search(line)), None)) is None:
        raise ValueError("it is not UTF-8 text; save it as UTF-8")  # for the header was recognised
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # a cell holds all of an image's boxes
    reader = csv.reader(lines[start:], delimiter=max(",;\t|", key=lines[start].count), skipinitialspace=True)
    written = [title.strip() for title in next(reader)]
    plain = [re.sub(r"[\W_]", "", title.lower()) or str(number) for number, title in enumerate(written)]
    titles = dict(zip(plain, written, strict=True))
    if len(titles) < len(written):
        raise ValueError("two columns have the same title")
    if found := _CLASS_COLUMNS & titles.keys():
        raise ValueError(f"it has the column '{titles[min(found)]}', but this format has one class; use COCO or YOLO")
    rows = ((start + reader.line_num, [cell.strip() for cell in cells], titles) for cells in reader)
    return [row for row in rows if any(row[1]) and row[1] != written]


def _corner_and_size(cell: str) -> list[Box]:
    if not cell.strip("[]() "):
        return []
    x, y, width, height = _four(cell.strip("[]() ").replace(",", " "))
    return [Box(CLASS, x, y, x + width, y + height)]


def _corners(cell: str) -> list[Box]:
    if not cell:
        raise ValueError("BoxesString is empty; write no_box for an image without boxes")
    corners = [] if cell.lower() == "no_box" else [_four(part) for part in cell.split(";") if part.strip()]
    return [Box(CLASS, x1, y1, x2, y2) for x1, y1, x2, y2 in corners]


def _four(text: str) -> list[float]:
    if len(values := text.split()) != 4:
        raise ValueError(f"the box '{text}' is not four numbers")
    return numbers(values)
