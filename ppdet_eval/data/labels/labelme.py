"""labelme and X-AnyLabeling labels: one JSON file of shapes for each image."""

import math
from typing import Annotated

import msgspec

from ppdet_eval import limits
from ppdet_eval.data.json_files import as_utf8, parse_json
from ppdet_eval.data.labels.records import ImageLabels, Labels, read_label_files
from ppdet_eval.errors import InputError, Problems

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_MIN_POINTS = {"polygon": 3}  # any other shape with an area needs 2

_Side = Annotated[float, msgspec.Meta(ge=0, le=limits.LARGEST_NUMBER)]


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None  # early versions drew only polygons
    difficult: bool | None = False  # from X-AnyLabeling


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_width: _Side | None = None
    image_height: _Side | None = None


def looks_like_labelme(text: str) -> bool:
    return '"shapes"' in text


def read_labelme(files: dict[str, str], problems: Problems) -> Labels:
    return read_label_files(files, _parse, limits.LABELME_BYTES, problems)


def _parse(data: bytes, file: str) -> ImageLabels:
    content = parse_json(as_utf8(data), _File, file, "labelme JSON, with a list of shapes")
    names, corners, difficult, ignored = [], list[float](), [], []
    for number, shape in enumerate(content.shapes, 1):
        kind, name = shape.shape_type or "polygon", str(shape.label).strip()
        if kind in _WITHOUT_AREA:
            ignored.append(kind.removesuffix("s"))
            continue
        if not name:
            raise InputError(f"{file}: shape {number} has no label. Mend it.")
        if len(shape.points) < _MIN_POINTS.get(kind, 2):
            raise InputError(f"{file}: shape {number} has too few points for a {kind}. Mend it.")
        names.append(name)
        corners += _bounds(kind, shape.points)
        difficult.append(bool(shape.difficult))
    width, height = content.image_width, content.image_height
    size_wh = (width, height) if width and height else (0, 0)
    return ImageLabels(size_wh, names, corners, difficult, ignored)


def _bounds(kind: str, points: list[tuple[float, float]]) -> tuple[float, float, float, float]:
    if kind == "circle":  # its centre, and a point on its edge
        (x, y), radius = points[0], math.dist(points[0], points[1])
        return x - radius, y - radius, x + radius, y + radius
    if any(math.isnan(x + y) for x, y in points):  # min and max would pass over it
        return (math.nan,) * 4
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)
