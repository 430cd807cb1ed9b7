"""Pascal VOC XML labels: one file for each image."""

import xml.etree.ElementTree as ET

from ppdet_eval import limits
from ppdet_eval.data.labels.records import ImageLabels, Labels, read_label_files
from ppdet_eval.errors import InputError, Problems
from ppdet_eval.files import decode

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_EASY = ("", "0", "0.0", "false", "unspecified")
_DIFFICULT = ("1", "1.0", "true")


def read_voc(files: dict[str, str], problems: Problems) -> Labels:
    return read_label_files(files, _parse, limits.XML_BYTES, problems)


def _parse(data: bytes, file: str) -> ImageLabels:
    root = _parse_tree(decode(data).strip(), file)
    objects = list(root.iter("object"))
    boxes = [_box_of(element, number, file) for number, element in enumerate(objects, 1)]
    size_wh = _size(root.find("size"), file)
    names, corners, difficult = [], list[float](), []
    for number, (element, box) in enumerate(zip(objects, boxes, strict=True), 1):
        corners += _corners(box, number, file)
        if not (name := element.findtext("name", "").strip()):
            raise InputError(f"{file}: object {number} has no <name>. Mend it.")
        flag = element.findtext("difficult", "").strip().lower()
        if flag not in _EASY and flag not in _DIFFICULT:
            raise InputError(
                f"{file}: object {number} has a <difficult> that is not 0 or 1. Mend it."
            )
        names.append(name)
        difficult.append(flag in _DIFFICULT)
    return ImageLabels(size_wh, names, corners, difficult)


def _parse_tree(text: str, file: str) -> ET.Element:
    if not text:
        raise InputError(
            f"{file}: the file is empty, as a failed copy leaves it. Copy it again. For an "
            "image without objects, write <annotation/> or remove the file."
        )
    if "<!ENTITY" in text:
        raise InputError(
            f"{file}: it declares XML entities, which are never expanded. Remove them."
        )
    try:
        root = ET.fromstring(text)
    except (ET.ParseError, ValueError) as error:
        raise InputError(
            f"{file}: the XML is malformed or truncated ({error}). Save it again."
        ) from None
    elements = list(root.iter())
    if len(elements) > limits.XML_DEPTH:  # fewer cannot nest that deep
        _check_depth(root, file)
    tags = "".join([element.tag for element in elements])
    if "}" in tags or not tags.islower():  # few files need this, and it is slow
        for element in elements:
            element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise InputError(
            f"{file}: it starts with <{root.tag}>, not <annotation>. Export it as Pascal VOC."
        )
    return root


def _check_depth(root: ET.Element, file: str) -> None:
    level = [root]
    for _ in range(limits.XML_DEPTH):
        if not (level := [child for element in level for child in element]):
            return
    raise InputError(f"{file}: it nests past the limit of {limits.XML_DEPTH} levels.")


def _box_of(element: ET.Element, number: int, file: str) -> ET.Element:
    boxes = element.findall("bndbox")  # direct children only: a <part> has a box of its own
    if len(boxes) != 1:
        raise InputError(
            f"{file}: object {number} has {len(boxes)} <bndbox> elements. Give it exactly one."
        )
    return boxes[0]


def _corners(box: ET.Element, number: int, file: str) -> tuple[float, float, float, float]:
    try:
        return (
            float(box.findtext("xmin", "")),
            float(box.findtext("ymin", "")),
            float(box.findtext("xmax", "")),
            float(box.findtext("ymax", "")),
        )
    except ValueError:
        written = ", ".join(f"{tag}={box.findtext(tag, '').strip()[:20]!r}" for tag in _CORNERS)
        raise InputError(
            f"{file}: object {number} has a coordinate that is missing or not a number "
            f"({written}). Mend the box."
        ) from None


def _size(size: ET.Element | None, file: str) -> tuple[float, float]:
    """The image's width and height, or 0 for both where the file lacks either."""
    if size is None:
        return 0, 0
    written = [size.findtext(side, "").strip() or "0" for side in ("width", "height")]
    try:
        width, height = map(float, written)
    except ValueError:
        width = height = -1
    if not (0 <= width <= limits.LARGEST_NUMBER and 0 <= height <= limits.LARGEST_NUMBER):
        raise InputError(f"{file}: its <size> is {' by '.join(written)}. Mend it, or remove it.")
    return (width, height) if width and height else (0, 0)
