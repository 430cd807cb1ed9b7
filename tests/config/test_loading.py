import numpy as np
import pytest

from ppdet_eval.cli.arguments import overrides_of, parse_arguments
from ppdet_eval.config import load_config
from tests.support import ROOT, refusal, write

INSECTS = ROOT / "configs/yolov3_insects.yml"


def from_text(text, encoding="utf-8"):
    return load_config(write("my.yml", text, encoding))


def from_flags(*flags):
    return load_config(None, overrides_of(parse_arguments(["test", *flags])))


def test_bases_merge_key_by_key_and_are_found_beside_their_heir():
    write("configs/base.yml", "nms: {keep_top_k: 5, nms_top_k: 6}\nengine: paddle")
    write("configs/mine.yml", "_BASE_: [base.yml]\nnms: {keep_top_k: 7}")
    config = load_config("configs/mine.yml", {"engine": "ncnn"})
    assert (config.nms.keep_top_k, config.nms.nms_top_k, config.engine) == (7, 6, "ncnn")


def test_overrides_add_up():
    config = from_flags("-o", "nms.keep_top_k=5", "nms.nms_top_k=6", "-o", "reader.size=[32, 64]")
    assert (config.nms.keep_top_k, config.nms.nms_top_k, config.reader.size) == (5, 6, (32, 64))


def test_an_exponent_needs_no_point():
    assert from_text("nms: {score_threshold: 1e-3}").nms.score_threshold == 0.001
    assert from_flags("-o", "nms.score_threshold=1e-3").nms.score_threshold == 0.001


def test_a_number_may_be_quoted():
    assert from_text("nms: {score_threshold: '0.5'}").nms.score_threshold == 0.5


def test_names_stay_as_typed():
    assert from_text("classes: [no, 1, 007, 1.10, a b]").classes == [
        "no",
        "1",
        "007",
        "1.10",
        "a b",
    ]


@pytest.mark.parametrize("path", ["*.pdparams", "run #2/a", r"C:\runs\new", "007", "a: b"])
def test_paths_on_the_command_line_stay_as_typed(path):
    assert from_flags("-o", f"weights={path}").weights == path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_any_encoding(encoding):
    assert from_text("classes:\r\n- 小蠹\r\n- 天牛\r\n", encoding).classes == ["小蠹", "天牛"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nms: {keep_topk: 5}", "Did you mean 'nms.keep_top_k'?"),
        ("batch_size: 4", "Did you mean 'reader.batch_size'?"),
        ("metric: {iou_threshold: 50}", "metric.iou_threshold cannot be 50"),
        ("metric: {iou_threshold: nan}", "metric.iou_threshold cannot be 'nan'"),
        ("metric: {protocol: voc}", "integral, 11point, voc07"),
        ("nms: {keep_top_k: 0}", "Use -1 for no limit"),
        ("model: {anchor_masks: [[9], [1], [2]]}", "must pick from the 9 anchors"),
        ("vary: {engine: [ncnn, paddle]}", "not 'engine'"),
        ("vary: {reader.size: 416}", "needs a list of the values"),
        ("vary: {nms.keep_top_k: [0, 5]}", "Use -1 for no limit"),
        (f"vary: {{reader.size: {[*range(1, 14)]}, nms.nms_top_k: [1,2,3,4,5]}}", "13 x 5 = 65"),
        ("gate: {max_drop: 0.01}", "needs a baseline"),
        ("engine: ncnn\nengine: paddle", "line 2 sets engine a second time"),
        ("_base_: a.yml", "Did you mean '_BASE_'?"),
        ("metric: VOC", "metric is a section, with the keys metric.protocol"),
        ("reader: {size: big}", "The default is [608, 608]"),
        ("reader: {mean: [123.7, 116.3, 103.5]}", "scaled to 0..1"),
        ("export: coco,text", "Several go in brackets: [coco,text]"),
        ("engine:ncnn", "with the space"),
        ("nms:\n\tkeep_top_k: 1", "line 2: this is not valid YAML"),
        ("engine: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("_BASE_: my.yml", "inherits from itself"),
        ("_BASE_: gone.yml", "its _BASE_, gone.yml, does not exist"),
    ],
)
def test_mistakes_are_named(text, message):
    assert message in refusal(from_text, text)


def test_all_mistakes_come_together():
    assert refusal(from_text, "wieghts: a\nengine: gpu").startswith("2 problems")


@pytest.fixture(autouse=True)
def in_a_clone(tmp_path):
    (tmp_path / "sample").symlink_to(ROOT / "sample")


def test_from_another_folder_the_configs_own_paths_are_reported(tmp_path):
    (tmp_path / "sample").unlink()
    assert load_config(INSECTS).dataset.images == "dataset/val/images"
    assert f"Paths start from {tmp_path}" in refusal(load_config, "configs/yolov3_insects.yml")


def test_the_sample_runs_in_a_fresh_clone():
    config = load_config(INSECTS, {"engine": "paddle"})
    assert (config.weights, config.engine) == ("sample/checkpoints", "paddle")
    assert "synthetic" in config.note


@pytest.mark.parametrize(
    "path", ["output/darknet53-yolov3_1", "dataset/val/images/a", "dataset/val/annotations/xmls/a"]
)
def test_any_file_of_the_user_rules_out_the_sample(path):
    write(path, "")
    assert load_config(INSECTS).dataset.images == "dataset/val/images"


@pytest.mark.parametrize("key", ["weights", "dataset.images", "dataset.annotations"])
def test_an_override_rules_out_the_sample(key):
    assert load_config(INSECTS, {key: "mine"}).note is None


def test_an_heir_never_falls_back():
    assert from_text(f"_BASE_: {INSECTS}\nweights: misspelt").weights == "misspelt"


def test_an_edited_copy_never_falls_back():
    text = INSECTS.read_text().replace("dataset/val", "/mnt/absent/val")
    text = text.replace("fallback: sample.yml", f"fallback: {ROOT}/configs/sample.yml")
    assert from_text(text).dataset.images == "/mnt/absent/val/images"


def test_a_link_to_an_absent_disk_rules_out_the_sample(tmp_path):
    (tmp_path / "dataset").symlink_to(tmp_path / "absent")
    assert load_config(INSECTS).note is None


def test_a_users_predictions_are_not_scored_against_the_sample(cli):
    outcome = cli("score", "-c", INSECTS, "-o", f"predictions={write('mine.json', '[]')}")
    assert (outcome.status, "dataset/val" in outcome.err) == (2, True)


def test_short_forms():
    config = from_flags("-o", "reader.size=416", f"model.anchors={[*range(1, 19)]}")
    assert (config.reader.size, config.model.anchors[1]) == ((416, 416), (3, 4))
    assert config.set_keys == {"reader.size", "model.anchors"}


def test_vary_adds_up():
    config = from_flags("-o", "vary={reader.size: [32, [32, 64], 32]}", "vary.slice.size=[null]")
    assert config.vary == {"reader.size": [(32, 32), (32, 64)], "slice.size": [None]}


def test_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    config = from_text("weights: [~/a]\ndataset: {images: ~/b}")
    assert (config.weights, config.dataset.images) == (["/home/me/a"], "/home/me/b")


def test_numpy_values():
    config = load_config(
        None, {"metric.iou_threshold": np.float64(0.55), "reader.size": np.full(2, 64)}
    )
    assert (config.metric.iou_threshold, config.reader.size) == (0.55, (64, 64))


@pytest.mark.parametrize(("value", "meant"), [("1", True), ("'0'", False), ("0.01", 0.01)])
def test_find_best_is_a_switch_or_a_fraction(value, meant):
    assert repr(from_flags("-o", f"find_best={value}").find_best) == repr(meant)
