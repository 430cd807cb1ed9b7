"""Against other tools' figures on real data. These skip without ../shared."""

import csv
from pathlib import Path

import pytest

import ppdet_eval
from ppdet_eval.models.checkpoint import parse_checkpoint
from tests.support import ROOT, read_json, share_matched
from tests.workloads import save_checkpoint, widened

SAVED_EPOCHS = ["epoch_003", "epoch_015", "epoch_100"]
COCO100 = [
    *(0.503647, 0.696973, 0.571667, 0.593252, 0.557991, 0.489363),
    *(0.386813, 0.593680, 0.595353, 0.654764, 0.603130, 0.553744),
]


def published(shared, case, predictions, annotations="annotations", **settings):
    folder = shared / "real/published" / case
    places = {"predictions": folder / predictions, "dataset.annotations": folder / annotations}
    return ppdet_eval.score(**places | settings, report=False).best_result


@pytest.mark.parametrize(("protocol", "expected"), [("voc12", 0.245687), ("voc07", 0.268398)])
def test_padilla(shared, protocol, expected):
    metric = {"protocol": protocol, "iou_threshold": 0.3}
    result = published(shared, "padilla", "infer.json", classes=["person"], metric=metric)
    assert result.mAP == pytest.approx(expected, abs=1e-6)


def test_ships(shared):
    listed = {"dataset.list": shared / "real/published/ships/ship_val.txt", "export": "ranked"}

    def ships(enclosure):
        metric = {"protocol": "voc12", "enclosure_iou": enclosure}
        return published(
            shared, "ships", "ship_det_val.txt", classes=["ship"], metric=metric, **listed
        )

    assert ships(None).mAP == pytest.approx(0.569444, abs=1e-6)
    result = ships(0.3)
    counts = result.overall.all_detections
    assert (result.mAP, counts.precision, counts.recall) == pytest.approx(
        (0.805556, 5 / 9, 5 / 6), abs=1e-6
    )
    rows = csv.DictReader(
        Path("output/score/tables/ranked.csv").read_text("utf-8-sig").splitlines()
    )
    assert "".join(row["hit"] for row in rows) == "111101000"


def test_coco100_through_every_format(shared, tmp_path):
    def figures(predictions, labels="annotations.json", **settings):
        result = published(
            shared, "coco100", predictions, labels, metric={"protocol": "coco"}, **settings
        )
        return list(result.coco.values())

    first = figures("detections.json", export=["infer", "text", "coco"], output_dir="out")
    assert first == pytest.approx(COCO100, abs=1e-6)
    for exported in ("infer.json", "text", "coco/results.json"):
        assert figures(tmp_path / "out" / exported) == pytest.approx(first, abs=1e-12)
    assert figures(tmp_path / "out/coco", tmp_path / "out/coco/labels.json") == pytest.approx(
        first, abs=1e-12
    )


def test_all_protocols_on_paddledetections_predictions(shared, bccd):
    folder = shared / "real/bccd"
    expected = read_json(folder / "expected.json")
    evaluation = ppdet_eval.score(
        **bccd, predictions=folder / "paddledetection", metric={"all_protocols": True}
    )
    assert [result.name for result in evaluation.results] == SAVED_EPOCHS
    for result in evaluation.results:
        figures = {name: result.protocols[name] for name in expected[result.name]}
        assert figures == pytest.approx(expected[result.name], abs=1e-6)


def assert_agrees_with_paddledetection(evaluation, folder):
    expected = read_json(folder / "expected.json")
    for result in evaluation.results:
        assert result.mAP == pytest.approx(expected[result.name]["integral"], abs=1e-4)
    for name in SAVED_EPOCHS:
        ours = dict(read_json(f"output/predictions/{name}.json"))
        assert share_matched(read_json(folder / f"paddledetection/{name}.json"), ours) >= 0.999


def test_the_sweep_on_ncnn(shared, bccd):
    evaluation = ppdet_eval.test(**bccd, engine="ncnn")
    assert (len(evaluation.results), evaluation.best) == (10, "epoch_080")
    assert_agrees_with_paddledetection(evaluation, shared / "real/bccd")
    assert {"epoch_090", "epoch_100"} < {r.name for r in evaluation.results if r.standing == "tied"}
    assert_class_order_is_checked(bccd)

    race = ppdet_eval.test(**bccd, engine="ncnn", find_best=True)
    assert (race.best, race.mAP, race.forward_passes) == ("epoch_080", evaluation.mAP, 0)
    assert [(each.mAP, each.standing) for each in race.results[:2]] == [(None, "dropped")] * 2


def test_three_epochs_on_paddle(shared, bccd):
    weights = [bccd["weights"] / name for name in SAVED_EPOCHS]
    evaluation = ppdet_eval.test(**bccd | {"weights": weights}, engine="paddle", threads=1)
    assert_agrees_with_paddledetection(evaluation, shared / "real/bccd")


def test_a_full_size_checkpoint(bccd):
    narrow = parse_checkpoint((bccd["weights"] / "epoch_100.pdparams").read_bytes())
    wide = save_checkpoint(widened(narrow), Path("wide.pdparams"))
    assert wide.stat().st_size > 246e6
    assert f"{ppdet_eval.test(**bccd | {'weights': wide}).mAP:.2%}" == "88.15%"
    wide.unlink()


def assert_class_order_is_checked(bccd):
    for path in Path("output/predictions").iterdir():
        assert ppdet_eval.score(**bccd, predictions=path).better_class_order is None
    names = ["RBC", "WBC", "Platelets"]
    for swapped in ([1, 0, 2], [2, 1, 0], [0, 2, 1], [1, 2, 0]):
        evaluation = ppdet_eval.score(**bccd | {"classes": [names[k] for k in swapped]})
        assert evaluation.better_class_order.classes == names


def test_unlabelled_red_cells_are_found(shared, bccd):
    saved = shared / "real/bccd/paddledetection/epoch_100.json"
    suspects = ppdet_eval.score(**bccd | {"report": True}, predictions=saved).diagnosis.label_errors
    assert sum((each.predicted, each.labelled) == ("RBC", None) for each in suspects[:10]) >= 8


def test_real_insects_through_the_main_command(shared, cli):
    folder = shared / "real/insects"
    outcome = cli(
        *("test", "-c", ROOT / "configs/yolov3_insects.yml", "-o"),
        f"weights={ROOT}/sample/checkpoints/epoch_25",
        f"dataset.images={folder}/images",
        f"dataset.annotations={folder}/annotations/xmls",
    )
    assert outcome.status == 0
    assert read_json("output/metrics.json")["results"][0]["overall"]["truths"] == 37
    assert len(read_json("output/infer.json")) == 6
