"""Labels, class lists and image lists, as people save them."""

import re
import shutil
from pathlib import Path

import pytest

import ppdet_eval
from tests.support import (
    LABELS,
    PETS_MAP,
    SAVED,
    SCORE,
    edit,
    execute,
    refusal,
    score,
    tool,
    write,
    write_json,
    xml,
)

pytestmark = pytest.mark.usefixtures("pets")
FIRST = Path("xmls/a.1.xml")
PART = (
    "<part><name>head</name><bndbox>"
    "<xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>"
)


def rename_the_dog(name, encoding, declaration=""):
    text = declaration + FIRST.read_text().replace("dog", name).replace("\n", "\r\n")
    write(FIRST, text, encoding)


@pytest.mark.parametrize(
    ("encoding", "declared"),
    [
        *[("utf-8", None), ("utf-8-sig", None), ("utf-16", None), ("gbk", None)],
        *[("utf-8", "utf8"), ("utf-16", "UTF-16"), ("gbk", "GBK"), ("gbk", "utf-8")],
    ],
)
def test_any_encoding(encoding, declared):
    declaration = f'<?xml version="1.0" encoding="{declared}"?>' if declared else ""
    rename_the_dog("小蠹", encoding, declaration)
    write("classes.txt", "cat\r\n小蠹\r\n", encoding)
    write("list.txt", "a.1\r\na.2\r\n", encoding)
    write("saved.json", Path("saved.json").read_text(), encoding)
    assert score({"classes": "classes.txt", "dataset.list": "list.txt"}).mAP == PETS_MAP


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Käfer", "ISO-8859-1"),
        ("甲蟲", "Big5"),
        ("かぶと虫", "Shift_JIS"),
        ("жуки", "windows-1251"),
    ],
)
@pytest.mark.parametrize("saved_as_utf8", [False, True])
def test_a_declared_encoding(name, encoding, saved_as_utf8):
    declaration = f'<?xml version="1.0" encoding="{encoding}"?>'
    rename_the_dog(name, "utf-8" if saved_as_utf8 else encoding, declaration)
    assert score({"classes": ["cat", name]}).mAP == PETS_MAP


@pytest.mark.parametrize("content", ["", "\r\n"])
def test_an_xml_file_without_content_is_a_failed_copy(content):
    write(FIRST, content)
    assert re.match(r"xmls.a\.1\.xml: the file is empty", refusal(score))


def test_a_list_of_too_many_lines():
    write("list.txt", "a\n" * 1_000_001)
    assert "past the limit of 1,000,000 lines" in refusal(score, {"dataset.list": "list.txt"})


def test_any_locale():
    rename_the_dog("小蠹", "utf-8")
    write("classes.txt", "cat\n小蠹")
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    outcome = execute(tool("score", SCORE | {"classes": "classes.txt"}), plain)
    assert outcome.out.endswith("Detection mAP(0.50) = 79.17%\n")


def test_gbk_that_is_also_utf8_gets_a_hint():
    rename_the_dog("猫", "gbk")
    assert "encoding" in refusal(score, {"classes": ["cat", "猫"]})


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (r"(\d+)</([xy])", r"\1.0</\2"),
        (r">(\w+)<", r">\n  \1 \n<"),
        ("<difficult>0</difficult>", ""),
        ("<difficult>0</difficult>", "<difficult/>"),
        ("<size>.*</size>", ""),
        ("100</width><height>80", "0</width><height>0"),
        ("<object>", f"<object>{PART}"),
        ("</object>", f"{PART}</object>"),
        ("(?<=[xy])(min|max)", lambda found: {"min": "max", "max": "min"}[found[0]]),
        ("x.jpg", "a.2.jpg"),
        ("object>", "Object>"),
        ("<name>c", "<!-- <name>b</name> --><name>&#99;"),
        (">cat<", "><![CDATA[cat]]><"),
        ("<filename>x", '<filename note="a > b">x > y'),
        ("<annotation>", '<annotation xmlns="urn:voc" verified="yes">'),
    ],
)
def test_forms_of_xml(pattern, replacement):
    changed = re.sub(pattern, replacement, FIRST.read_text())
    assert changed != FIRST.read_text()
    write(FIRST, changed)
    assert score().mAP == score({"dataset.images": "images"}).mAP == PETS_MAP


def test_an_unknown_size_is_the_images_or_else_does_not_clip():
    write("xmls/a.2.xml", xml(("cat", 60, 20, 300, 60), size=(0, 0)))
    write_json("saved.json", [SAVED[0], ["a.2", [[0, 0.05, 60, 20, 99, 60]]]])
    assert score({"dataset.images": "images"}).mAP == PETS_MAP
    assert score().mAP == pytest.approx((1 / 4 + 1) / 2)


@pytest.mark.parametrize("name", ["great dane", "no", "1", "Cat"])
def test_class_names(name):
    edit(FIRST, "dog", name)
    write("classes.txt", f"\ncat \n\n{name}\n\n")
    write("my.yml", f"classes: [cat, {name}]")
    assert score({"classes": "classes.txt"}).mAP == PETS_MAP
    settings = {key: value for key, value in SCORE.items() if key != "classes"}
    assert ppdet_eval.score("my.yml", **settings).mAP == PETS_MAP


@pytest.mark.parametrize(
    "text",
    [
        "\na.1  \n\na.2\t\n",
        "a.1  1\na.2 -1\n",
        "a.1.jpg\nimages/a.2.JPG\n",
        "images/a.1.jpg xmls/a.1.xml\n./images/a.2.jpg\t./xmls/a.2.xml \n",
        "images\\a.1.jpg xmls\\a.1.xml\nimages\\a.2.jpg xmls\\a.2.xml",
        '"a.1",\n"a.2",\n',
    ],
)
def test_forms_of_list(text):
    write("xmls/unlisted.xml", xml(("dog", 1, 1, 9, 9)))
    assert score({"dataset.list": write("list.txt", text)}).mAP == PETS_MAP


def test_ids_keep_their_zeros():
    FIRST.rename("xmls/00007.xml")
    edit("saved.json", "a.1", "00007")
    assert score({"dataset.list": write("list.txt", "00007\na.2")}).mAP == PETS_MAP
    assert "spelt like '00007'" in refusal(score, {"dataset.list": write("list.txt", "7\na.2")})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</annotation>", "", "malformed or truncated"),
        ("<xmin>10", ">xmin>10", "malformed or truncated"),
        ("</xmin>", "</ymin>", "malformed or truncated"),
        ("</annotation>", "</annotation>x", "malformed or truncated"),
        ("x.jpg", "x\x07.jpg", "malformed or truncated"),
        ("<xmin>10</xmin>", "", "object 1 has a coordinate that is missing"),
        ("<xmin>60", "<xmin>6O", "object 2 has a coordinate that is missing or not a number"),
        ("<xmin>10", "<xmin>nan", "not finite"),
        ("<xmax>50", "<xmax>inf", "not finite"),
        ("<name>dog</name>", "", "object 2 has no <name>"),
        ("<difficult>0", "<difficult>maybe", "not 0 or 1"),
        ("annotation>", "html>", "Export it as Pascal VOC"),
    ],
)
def test_faulty_xml_is_named(old, new, message):
    edit(FIRST, old, new)
    assert re.match(rf"xmls.a\.1\.xml: .*{message}", refusal(score))


def test_an_unknown_class_comes_with_counts_and_mends():
    edit(FIRST, "dog", "dogs")
    message = refusal(score)
    for part in ("'dogs'", "1 box", "a.1.xml", "Did you mean 'dog'?", "metric.only_classes"):
        assert part in message
    assert ppdet_eval.check(**SCORE).notes == []
    assert score({"metric.only_classes": ["cat"]}).mAP == pytest.approx(7 / 12)


def test_twenty_offenders_are_listed_and_the_rest_counted():
    for number in range(25):
        write(f"xmls/{number}.xml", "<annotation>")
    lines = refusal(score).splitlines()
    assert (lines[0], len(lines), lines[-1]) == ("25 problems:", 22, "- and 5 more")


def test_many_label_files_keep_their_order_and_their_faults():
    shutil.rmtree("xmls")
    for number in range(1001):
        write(f"xmls/{number}.xml", xml(("dog" if number > 900 else "cat", 1, 1, 9, 9)))
    write("xmls/950.xml", xml(("dog", 9, 1, 1, 9))), write("xmls/999.xml", "<annotation>")
    inventory = ppdet_eval.check(**LABELS)
    assert [(each.name, each.boxes) for each in inventory.classes] == [("cat", 901), ("dog", 99)]
    assert [each.image for each in inventory.mended_boxes] == ["950"]
    assert len(inventory.problems) == 1 and "999.xml: the XML is malformed" in inventory.problems[0]


def test_labels_without_boxes_give_no_figure():
    for path in Path("xmls").iterdir():
        write(path, xml())
    assert "no mAP to give" in refusal(score)
    assert "no mAP to give" in ppdet_eval.check(**SCORE).problems[0]


def coco_labels():
    boxes = [(7, 3, [10, 10, 40, 40]), (7, 1, [60, 20, 30, 50]), (9, 3, [20, 20, 40, 40])]
    return {
        "images": [{"id": 9, "file_name": "val/a.2.jpg"}, {"id": 7, "file_name": "a.1.jpg"}],
        "categories": [{"id": 3, "name": "cat"}, {"id": 1, "name": "dog"}],
        "annotations": [{"image_id": i, "category_id": c, "bbox": box} for i, c, box in boxes],
    }


def test_coco_categories_match_by_name_or_else_in_file_order():
    labels = {"dataset.annotations": write_json("labels.json", coco_labels())}
    assert score(labels).mAP == PETS_MAP
    assert score(labels | {"classes": None}).mAP == PETS_MAP
    assert score({"classes": "labels.json"}).mAP == PETS_MAP


def test_a_crowd_is_difficult_under_voc():
    labels = coco_labels()
    labels["annotations"][2]["iscrowd"] = 1
    assert score({"dataset.annotations": write_json("labels.json", labels)}).mAP == 0.75


@pytest.mark.parametrize("key", ["image_id", "category_id"])
def test_a_dangling_coco_id_is_refused(key):
    labels = coco_labels()
    labels["annotations"][1][key] = 99
    message = refusal(score, {"dataset.annotations": write_json("labels.json", labels)})
    assert re.search(rf"annotations\[1\] has an? {key}", message)


def test_a_misspelt_class_cannot_hide_behind_only_classes():
    misspelt = ["CAT", "dog"]
    assert "Did you mean 'CAT'?" in refusal(score, {"classes": misspelt})
    notes = score({"classes": misspelt, "metric.only_classes": misspelt}).notes
    assert "Ignored, as not in metric.only_classes: cat (2 boxes)." in notes
    assert "Detected but never labelled, so left out of the mean: CAT." in notes
