"""An image is known by its path within the data set."""

import shutil
from pathlib import Path

import pytest

import ppdet_eval
from tests.data.support import IMAGES, PETS, coco_labels, coco_results, notes
from tests.support import (
    LABELS,
    PETS_MAP,
    SAVED,
    read_json,
    refusal,
    score,
    write,
    write_image,
    write_json,
    xml,
)

pytestmark = pytest.mark.usefixtures("pets")
CAMERAS = {"cam1/0001": PETS["a.1"], "cam2/0001": PETS["a.2"]}


def save_as(first, second):
    write_json("saved.json", [[first, SAVED[0][1]], [second, SAVED[1][1]]])


@pytest.fixture
def cameras():
    shutil.rmtree("images"), shutil.rmtree("xmls")
    for seed, (path, objects) in enumerate(CAMERAS.items()):
        write_image(f"images/{path}.jpg", seed)
        write(f"xmls/{path}.xml", xml(*objects))
    write_json("coco.json", coco_labels(CAMERAS))
    save_as(*CAMERAS)


@pytest.mark.parametrize("labels", ["xmls", "coco.json"])
@pytest.mark.parametrize("images", [None, "images", "images/**/*.jpg"])
def test_equal_stems_in_two_folders_are_two_images(cameras, labels, images):
    settings = {"dataset.annotations": labels, "dataset.images": images}
    assert score(settings | {"export": ["infer", "coco"]}).mAP == PETS_MAP
    assert [name for name, _ in read_json("output/score/infer.json")] == [*CAMERAS]
    exported = read_json("output/score/coco/labels.json")["images"]
    assert [image["file_name"] for image in exported] == ["cam1/0001.jpg", "cam2/0001.jpg"]


def test_folders_are_shown_only_where_stems_collide(cameras):
    write("xmls/cam2/night/0002.xml", xml())
    save_as("D:\\data\\cam1\\0001.JPG", "../images/cam2/0001.jpg")
    assert score({"export": "infer"}).mAP == PETS_MAP
    assert {name for name, _ in read_json("output/score/infer.json")} == {*CAMERAS, "0002"}


def test_labels_and_images_may_lie_in_sister_folders(cameras):
    for camera in ("cam1", "cam2"):
        for kind in ("images", "xmls"):
            shutil.copytree(f"{kind}/{camera}", f"data/{camera}/{kind}")
    assert score({"dataset.images": "data", "dataset.annotations": "data"}).mAP == PETS_MAP


def test_a_stem_that_could_be_either_image_is_refused(cameras):
    write_json("saved.json", [["0001", SAVED[0][1]]])
    assert "'0001' could mean more than one image (cam1/0001, cam2/0001)" in refusal(score)


@pytest.mark.parametrize("line", ["cam1/0001", "images/cam1/0001.jpg xmls/cam1/0001.xml"])
def test_a_list_picks_one_of_two_equal_stems(cameras, line):
    listed = IMAGES | {"dataset.list": write("list.txt", line), "export": "infer"}
    assert score(listed).mAP == 0.75
    assert [name for name, _ in read_json("output/score/infer.json")] == ["0001"]
    assert score(listed | {"predictions": "output/score/infer.json", "output_dir": "b"}).mAP == 0.75


def test_a_list_of_pairs_with_equal_stems(cameras):
    write("list.txt", "\n".join(f"images/{path}.jpg xmls/{path}.xml" for path in CAMERAS))
    assert score({"dataset.list": "list.txt", "dataset.annotations": None}).mAP == PETS_MAP


def test_another_cameras_image_is_not_taken_for_a_labelled_one(cameras):
    Path("xmls/cam2/0001.xml").rename("xmls/cam2/0002.xml")
    save_as("cam2/0001", "cam2/0002")
    assert score().mAP == pytest.approx(1 / 3 / 2 / 2)  # only the last cat, behind two false alarms


def test_text_files_may_repeat_the_folders(cameras):
    for path, (_, rows) in zip(CAMERAS, SAVED, strict=True):
        write(f"found/{path}.txt", "\n".join(" ".join(map(str, row)) for row in rows))
    evaluation = score({"predictions": "found"})
    assert (evaluation.mAP, len(evaluation.results)) == (PETS_MAP, 1)


def test_folders_inside_a_folder_of_labels_count_only_if_listed():
    write("xmls/old/a.1.xml", xml(("dog", 1, 1, 9, 9)))
    write("xmls/day2/b.xml", xml(("dog", 1, 1, 9, 9)))
    assert score().mAP == PETS_MAP
    assert "Not searched, since xmls has label files of its own: day2, old." in notes(score())
    listed = score({"dataset.list": write("list.txt", "a.1\na.2\nday2/b")})
    assert listed.mAP == pytest.approx((7 / 12 + 1 / 2) / 2)


def test_a_coco_file_lists_its_images_in_a_folder_that_splits_share():
    write_image("images/train.jpg"), write_image("images/a.1.png")
    write_json("saved.json", [*SAVED, ["train", [[1, 0.99, 0, 0, 9, 9]]]])
    coco = {"dataset.annotations": write_json("coco.json", coco_labels())}
    for evaluation in (score(coco), score(coco | IMAGES)):
        assert (evaluation.mAP, evaluation.dataset.images) == (PETS_MAP, 2)
        assert "as the COCO file does not list them" in notes(evaluation)
    assert score(coco | IMAGES | {"dataset.unlabelled": "count"}).dataset.images == 3


def test_an_export_keeps_a_coco_file_name():
    labels = coco_labels()
    labels["images"][0]["file_name"] = "batch_1/a.1.JPG"
    Path("images/a.1.jpg").rename(write("images/batch_1/a.1.JPG", b""))
    coco = {"dataset.annotations": write_json("coco.json", labels), "export": "coco"}
    assert score(coco | IMAGES).mAP == PETS_MAP
    assert read_json("output/score/coco/labels.json")["images"] == labels["images"]


def test_a_list_of_pairs_outside_their_folder():
    write("lists/val.txt", "images/a.1.jpg xmls/a.1.xml\nimages/a.2.jpg xmls/a.2.xml")
    pairs = {"dataset.list": "lists/val.txt", "dataset.annotations": None}
    (message,) = refusal(score, pairs).splitlines()
    assert "Set dataset.images and dataset.annotations" in message
    assert score(pairs | IMAGES | {"dataset.annotations": "xmls"}).mAP == PETS_MAP
    assert score(pairs | {"dataset.root": "."}).mAP == PETS_MAP


@pytest.mark.parametrize("labels", ["xmls", "coco.json"])
def test_skip_empty_and_first_leave_images_out(labels):
    write("xmls/a.0.xml", xml())
    write_json("coco.json", coco_labels({"a.0": [], **PETS}))
    write_json("saved.json", [*SAVED, ["a.0", [[1, 0.99, 0, 0, 9, 9]]]])
    settings = {"dataset.annotations": labels, "dataset.skip_empty": True}
    assert score(settings).mAP == PETS_MAP
    assert "(dataset.skip_empty): 1 image (a.0)" in notes(score(settings))
    assert score(settings | {"dataset.first": 1}).mAP == 0.75
    listed = {"dataset.list": write("list.txt", "a.0\na.1\na.2"), "dataset.first": 2}
    assert score(settings | listed).mAP == 0.75


def test_roboflows_parent_category_keeps_its_slot():
    labels = coco_labels()
    labels["categories"].insert(0, {"id": 0, "name": "cat", "supercategory": "none"})
    coco = {"dataset.annotations": write_json("coco.json", labels)}
    assert score(coco).mAP == PETS_MAP
    write_json("results.json", coco_results())
    write_json("saved.json", [[name, [[c + 1, *r] for c, *r in rows]] for name, rows in SAVED])
    for classes in (None, ["cat", "cat", "dog"], "coco.json"):
        for predictions in ("saved.json", "results.json"):
            assert score(coco | {"classes": classes, "predictions": predictions}).mAP == PETS_MAP
    labels["annotations"][0]["category_id"] = 0
    write_json("coco.json", labels)
    assert (
        "two categories with boxes are named 'cat'" in ppdet_eval.check(**LABELS | coco).problems[0]
    )
