import json

import numpy as np
import pytest
from PIL import Image

import ppdet_eval
from ppdet_eval.analysis.advice import advice_text, advise_on_settings
from ppdet_eval.analysis.inventory import suggested_tile
from ppdet_eval.config import load_config
from ppdet_eval.data.dataset import load_dataset
from tests.simulation import World
from tests.support import ROOT, options, read_json, write, write_json, xml
from tests.workloads import write_scoring_files

BCCD_WH = np.array([640, 480] * 2)


@pytest.fixture
def epoch_100(bccd):
    return bccd | {"weights": bccd["weights"] / "epoch_100.pdparams"}


@pytest.fixture
def saved(shared):
    """PaddleDetection's predictions for BCCD's epoch 100."""
    return read_json(shared / "real/bccd/paddledetection/epoch_100.json")


def with_centre(box):
    return np.append((box[:2] + box[2:]) / 2, box[2:] - box[:2])


@pytest.mark.parametrize(
    ("miswritten", "words"),
    [
        (lambda score, box: [score, *box * 608 / BCCD_WH], "608x608 input, and not scaled"),
        (lambda score, box: [score, *box * 416 / 640], "416x416 input, padded at its far edge"),
        (
            lambda score, box: [score, *(box + np.array([0, 80] * 2)) * 0.8],
            "512x512 input, padded on",
        ),
        (lambda score, box: [score, *box[[1, 0, 3, 2]]], "y comes before x"),
        (lambda score, box: [*box, score], "comes after the box"),
        (lambda score, box: [score, *box[:2], *box[2:] - box[:2]], "x, y, width and height, not"),
        (lambda score, box: [score, *with_centre(box)], "a centre, a width and a height."),
        (lambda score, box: [score, *box / BCCD_WH], "like fractions of the image"),
        (lambda score, box: [score, *with_centre(box) / BCCD_WH], "a height, in fractions"),
    ],
)
def test_the_reading_that_fits_is_named(bccd, saved, miswritten, words):
    rows = [
        [name, [[row[0], *miswritten(row[1], np.array(row[2:]))] for row in rows]]
        for name, rows in saved
    ]
    evaluation = ppdet_eval.score(**bccd, predictions=write_json("p.json", rows))
    (advice,) = evaluation.advice
    assert words in advice.cause
    assert (advice.mAP_before, advice.settings) == (evaluation.mAP, {})
    assert advice.mAP == pytest.approx(0.8815, abs=1e-4)
    assert evaluation.better_class_order is None


def test_corners_in_a_coco_bbox_are_named(tmp_path):
    world = World.draw(30)
    files = write_scoring_files(tmp_path, world, {"a": world.detect(1, seed=0)})
    settings = dict(each.split("=") for each in files) | {"report": False}
    right = ppdet_eval.score(**settings, export="coco", output_dir="out")
    results = read_json("out/coco/results.json")
    for each in results:
        x, y, width, height = each["bbox"]
        each["bbox"] = [x, y, x + width, y + height]
    settings |= {"dataset.annotations": "out/coco/labels.json"}
    (advice,) = ppdet_eval.score(**settings | {"predictions": write_json("p.json", results)}).advice
    assert "look like corners" in advice_text(advice)
    assert (right.advice, advice.mAP) == ([], pytest.approx(right.mAP))


ANCHORS = [[10, 13], [16, 30], [33, 23], [30, 61], [62, 45], [59, 119], [116, 90], [156, 198]]
ANCHORS.append([373, 326])


@pytest.mark.parametrize(
    "wrong",
    [
        {"model.anchors": (np.array(ANCHORS) * 0.68).tolist()},
        {"model.anchor_masks": [[0, 1, 2], [3, 4, 5], [6, 7, 8]]},
        {"reader.mean": [0, 0, 0], "reader.std": [1, 1, 1]},
        {"reader.channel_order": "bgr"},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_the_setting_that_fits_is_named(epoch_100, wrong):
    evaluation = ppdet_eval.test(**epoch_100 | wrong)
    (advice,) = evaluation.advice
    assert advice.settings.keys() == wrong.keys()
    assert evaluation.mAP < 0.4 < 0.8 < advice.mAP
    assert evaluation.advice_passes <= 100


def test_advised_settings_are_printed_as_options(cli):
    sample = {
        "weights": ROOT / "sample/checkpoints/epoch_05.pdparams",
        "dataset.images": ROOT / "sample/val/images",
        "dataset.annotations": ROOT / "sample/val/annotations/xmls",
        "report": False,
    }
    command = "test", "-c", ROOT / "configs/sample.yml", *options(sample)
    outcome = cli(*command, "reader.channel_order=bgr")
    assert "with -o reader.channel_order=rgb" in outcome.err
    assert read_json("output/metrics.json")["advice"][0]["mAP"] > 0.7


def test_an_early_epoch_gets_no_advice(bccd):
    evaluation = ppdet_eval.test(**bccd | {"weights": bccd["weights"] / "epoch_003.pdparams"})
    assert evaluation.mAP < 0.5
    assert (evaluation.forward_passes, 0 < evaluation.advice_passes <= 100) == (72, True)
    rescored = ppdet_eval.score(**bccd, predictions="output/infer.json")
    for each in (evaluation, rescored):
        assert (each.advice, each.better_class_order) == ([], None)
        assert not any("too small" in note for note in each.notes)


def test_many_alternatives_take_at_most_100_passes(tmp_path):
    world = World.draw(40)
    places = write_scoring_files(tmp_path, world, {})
    dataset = load_dataset(load_config(None, dict(each.split("=") for each in places)))
    passes = []

    def predict(settings, images):
        passes.extend(images)
        if settings["skill"] is not None:
            return world.detect(settings["skill"], seed=0).on_images(images)

    def advice_at(skill):
        matches = world.measure(world.detect(skill, seed=1)).get_matches()
        alternatives = [("", {"skill": each}) for each in [None, 0, 3, *[0.5] * 50]]
        return [
            each.settings for each in advise_on_settings(matches, dataset, alternatives, predict)
        ]

    assert (advice_at(1), passes) == ([], [])
    assert (advice_at(-3), len(passes)) == ([{"skill": 3}], 100)


def test_shrunken_objects_are_not_blamed_on_the_class_order(epoch_100):
    evaluation = ppdet_eval.test(**epoch_100, **{"reader.size": [128, 128]})
    assert evaluation.better_class_order is None
    assert any("too small for an input of 128x128" in note for note in evaluation.notes)


def test_mosaics_get_a_tile_and_no_class_order(epoch_100):
    listed = epoch_100["dataset.list"]
    bccd = load_dataset(load_config(epoch_100.pop("config"), epoch_100), needs_images=True)
    assert suggested_tile(bccd, (608, 608)) is None
    mosaic, objects = Image.new("RGB", (3840, 2880)), []
    for image, name in enumerate(bccd.names[:36]):
        corner = 640 * (image % 6), 480 * (image // 6)
        mosaic.paste(Image.open(listed.parent / bccd.images[name].path), corner)
        truth = bccd.truth[bccd.truth.image == image]
        boxes = (truth.box + np.tile(corner, 2)).tolist()
        objects += [(bccd.classes[c], *box) for c, box in zip(truth.label, boxes, strict=True)]
    mosaic.save(write("images/mosaic.jpg", b""))
    write("xmls/mosaic.xml", xml(*objects, size=mosaic.size))
    settings = epoch_100 | {"config": ROOT / "configs/yolov3_paddledetection.yml"}
    settings |= {"dataset.list": None, "dataset.images": "images", "dataset.annotations": "xmls"}
    whole = ppdet_eval.test(**settings)
    assert (whole.better_class_order, whole.advice) == (None, [])
    (note,) = (each for each in whole.notes if "too small" in each)
    tiled = ppdet_eval.test(**settings, **{"slice.size": json.loads(note.split("slice.size=")[1])})
    assert whole.mAP < 0.01 < 0.8 < tiled.mAP
    assert not any("too small" in each for each in tiled.notes)


@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4], [0, 1, 4, 3, 2], [1, 2, 3, 4, 0]])
@pytest.mark.parametrize("skill", [0, 2])
def test_the_class_list_that_fits_is_printed(cli, tmp_path, order, skill):
    world = World.draw(60, classes=5)
    settings = write_scoring_files(tmp_path, world, {"a": world.detect(skill, seed=0)})
    write("classes.txt", "\n".join(f"class{label}" for label in order))
    warning = 'classes: ["class0", "class1", "class2", "class3", "class4"]'
    outcome = cli("score", "-o", *settings, "report=false")
    assert (warning in outcome.err) == ("out of order" in outcome.err) == (order != sorted(order))


def test_misnamed_text_files_get_a_renaming(cli, tmp_path):
    world = World.draw(60, classes=3)
    settings = *write_scoring_files(tmp_path, world, {"a": world.detect(2, seed=0)}), "report=false"
    cli("score", "-o", *settings, "export=text", "output_dir=out")
    for old, new in (("0_class0", "class2"), ("2_class2", "class0")):
        (tmp_path / f"out/text/{old}.txt").rename(f"out/text/{new}.txt")
    outcome = cli("score", "-o", *settings, "predictions=out/text")
    assert 'renamed: {"class0": "class2", "class2": "class0"}' in outcome.err
