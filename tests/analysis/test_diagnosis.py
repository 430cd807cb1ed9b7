import numpy as np
import pytest

import ppdet_eval
from benchmarks.simulation import World
from benchmarks.workloads import write_scoring_files
from ppdet_eval.analysis.error_types import find_mistakes
from tests.support import read_json, score, write, write_image, write_json, xml


def test_each_kind_of_error_once():
    objects = [("cat", x, 0, x + 99, 99) for x in range(0, 1000, 200)] + [("dog", 0, 500, 99, 599)]
    write("xmls/a.xml", xml(*objects, size=(1200, 1200)))
    rows = [
        [1, 0.9, 200, 0, 299, 99],  # wrong class
        [0, 0.8, 460, 0, 559, 99],  # localisation
        [1, 0.7, 660, 0, 759, 99],  # both
        [1, 0.6, 900, 900, 999, 999],  # background
        [0, 0.5, 0, 0, 99, 99],
        [0, 0.4, 1, 0, 99, 99],  # duplicate
        [1, 0.3, 0, 500, 99, 599],
    ]
    write_json("saved.json", [["a", rows]])
    diagnosis = score({"report": True, "metric.score_threshold": 0}).diagnosis
    assert [each.count for each in diagnosis.errors] == [1, 1, 1, 1, 1, 2]
    assert diagnosis.errors[4].gain == pytest.approx((1 / 3 - 1 / 4) / 2)
    assert diagnosis.confusion == [
        *[("cat", "cat", 1), ("cat", "dog", 1), ("cat", None, 3)],
        *[("dog", "dog", 1), (None, "cat", 2), (None, "dog", 2)],
    ]
    suspects = [(each.score, each.predicted, each.labelled) for each in diagnosis.label_errors]
    assert suspects == [(0.9, "dog", "cat"), (0.6, "dog", None)]


def tide(labels, results):
    """The counts and the gains, in points, that tidecv finds."""
    tidecv = pytest.importorskip("tidecv")
    truth, found = tidecv.Data("truth"), tidecv.Data("found")
    for each in labels["annotations"]:
        truth.add_ground_truth(each["image_id"], each["category_id"], each["bbox"])
    for each in results:
        found.add_detection(each["image_id"], each["category_id"], each["score"], each["bbox"])
    run = tidecv.TIDE().evaluate(truth, found)
    gains = run.fix_main_errors()
    return [len(run.error_dict[kind]) for kind in gains], list(gains.values())


def test_generated_errors_agree_with_tidecv(cli, tmp_path):
    world = World.draw(200)
    settings = write_scoring_files(tmp_path, world, {"a": world.detect(0.5, seed=0)})
    cli("score", "-o", *settings, "export=coco", "metric.protocol=coco")
    counts, gains = tide(*(read_json(f"output/score/coco/{n}.json") for n in ("labels", "results")))
    errors = read_json("output/score/metrics.json")["diagnosis"]["errors"]
    assert [each["count"] for each in errors] == counts
    assert [100 * each["gain"] for each in errors] == pytest.approx(gains, abs=0.1)


def test_coco100_agrees_with_tidecv(shared):
    labels, results = (
        shared / f"real/published/coco100/{n}.json" for n in ("annotations", "detections")
    )
    names = [each["name"] for each in read_json(labels)["categories"]]
    metric = ppdet_eval.DetectionMAP(len(names), protocol="coco")
    metric.update_from_files(results, labels, names)
    mistakes, (counts, gains) = (
        find_mistakes(metric.get_matches()),
        tide(read_json(labels), read_json(results)),
    )
    assert [each.count for each in mistakes.breakdown()] == counts

    # tidecv's mean takes a class with detections and no truth as 0, until those are all mended.
    def tide_mean(mended):
        aps, stays = mistakes.class_aps(mended), mistakes.rows[mistakes.kind != mended]
        is_detected = np.isin(np.arange(len(aps)), mistakes.matches.detections.label[stays])
        return 100 * np.nansum(aps) / np.count_nonzero(is_detected | ~np.isnan(aps))

    assert [tide_mean(kind) - tide_mean(None) for kind in range(6)] == pytest.approx(gains, abs=0.1)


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


def test_check_takes_stock(pets, cli):
    write_image("images/copy.jpg", seed=1)
    write(
        "xmls/a.2.xml", xml(("cat", 20, 20, 60, 60), ("dog", 20, 21, 60, 60), ("cat", 5, 5, 5, 9))
    )
    inventory = ppdet_eval.check(dataset={"images": "images", "annotations": "xmls"})
    assert (inventory.images, inventory.boxes, inventory.empty_boxes) == (3, 5, 1)
    assert [(each.name, each.boxes) for each in inventory.classes] == [("cat", 3), ("dog", 2)]
    assert inventory.classes[0].sizes == {"small": 1, "medium": 2, "large": 0}
    assert (inventory.background_images, inventory.duplicate_images) == (
        ["copy"],
        [["a.1", "copy"]],
    )
    assert [(each.image, each.classes) for each in inventory.duplicate_boxes] == [
        ("a.2", ("cat", "dog"))
    ]

    write("xmls/a.1.xml", "<annotation>")
    outcome = cli("check", "-o", "dataset.images=images", "dataset.annotations=xmls")
    assert (outcome.status, outcome.out.splitlines()[-1]) == (2, "1 problem found.")
    assert "a.1.xml: the XML is malformed" in outcome.err
