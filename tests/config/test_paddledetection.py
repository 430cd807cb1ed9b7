import os

import pytest

from ppdet_eval.cli.arguments import overrides_of, parse_arguments
from ppdet_eval.config import load_config
from ppdet_eval.config.paddledetection import read_document
from tests.support import refusal, write

VOC = """
metric: VOC
num_classes: 2
EvalDataset:
  !VOCDataSet
    dataset_dir: data
    anno_path: lists/val.txt
    label_list: label_list.txt
"""
COCO = """
metric: COCO
EvalDataset: {name: COCODataSet, dataset_dir: data, image_dir: val, anno_path: val.json}
"""
MODEL = """
_BASE_: [base/data.yml]
architecture: YOLOv3
weights: output/run/model_final
export: {nms: true}
YOLOv3: {neck: YOLOv3FPN}
LearningRate: {schedulers: [!PiecewiseDecay {gamma: 0.1}]}
EvalReader: {batch_size: 2, sample_transforms: [Resize: {target_size: [64, 64]}]}
"""


def load(*options, data=VOC, model=MODEL):
    write("configs/base/data.yml", data)
    arguments = parse_arguments(["test", *(["-o", *options] if options else [])])
    return load_config(write("configs/theirs.yml", model), overrides_of(arguments))


def test_a_voc_config():
    config = load()
    assert config.model.config == os.path.join("configs", "theirs.yml")
    assert (config.weights, config.classes) == ("output/run/model_final", "data/label_list.txt")
    assert (config.dataset.list, config.dataset.root) == ("data/lists/val.txt", "data")
    assert (config.metric.protocol, config.dataset.skip_empty) == ("11point", True)
    assert not config.set_in("reader") | config.set_in("nms")


def test_a_coco_config():
    config = load("EvalDataset.allow_empty=true", "EvalDataset.sample_num=5", data=COCO)
    dataset = config.dataset
    assert (dataset.images, dataset.annotations) == ("data/val", "data/val.json")
    assert (config.metric.protocol, dataset.skip_empty, dataset.first) == ("coco", False, 5)
    assert config.classes == "data/val.json"


def test_without_a_label_list_the_classes_are_pascals():
    classes = load(data=VOC.replace("label_list: label_list.txt", "")).classes
    assert (len(classes), classes) == (20, sorted(classes))


def test_their_options_and_ours_mix():
    theirs = {"map_type": "integral", "use_gpu": False, "YOLOv3FPN.norm_type": "gn"}
    config = load(*(f"{key}={value}" for key, value in theirs.items()), "nms.keep_top_k=5")
    assert (config.model.options, config.set_in("nms")) == (theirs, {"keep_top_k": 5})
    assert config.metric.protocol == "integral"
    assert load("metric=COCO").metric.protocol == "coco"
    assert load("metric=COCO", "metric.protocol=voc12").metric.protocol == "voc12"
    assert load("EvalDataset.dataset_dir=2024").dataset.list == "2024/lists/val.txt"


def test_a_config_of_ours_may_name_theirs():
    load()
    text = "model: {config: configs/theirs.yml, options: {map_type: integral}}\nweights: mine"
    config = load_config(write("my.yml", text), {"EvalDataset.anno_path": "a.txt"})
    assert (config.weights, config.metric.protocol) == ("mine", "integral")
    assert config.with_values({"nms.keep_top_k": 5}).dataset.list == "data/a.txt"


def test_other_labels_replace_their_data_set_but_not_their_classes():
    write("data/label_list.txt", "cat\ndog")
    config = load("dataset.annotations=xmls")
    dataset = config.dataset
    assert (dataset.list, dataset.root, dataset.skip_empty) == (None, None, False)
    assert config.classes == "data/label_list.txt"
    assert load("dataset.annotations=a.json", data=COCO).classes is None
    assert load("dataset.list=a.txt", data=COCO).dataset.annotations == "data/val.json"


def test_a_tagged_value_replaces_its_base_and_a_plain_one_merges():
    write("base.yml", "A: !Old {x: 1, y: 2}\nB: {name: Old, x: 1}\nC: !Old {x: 1}")
    write("heir.yml", "_BASE_: [base.yml]\nA: !New {x: 3}\nB: {y: 4}\nC: {name: New}")
    assert read_document("heir.yml", {"B.x": 5}) == {
        "A": {"name": "New", "x": 3},
        "B": {"name": "Old", "x": 5, "y": 4},
        "C": {"name": "New"},
    }
    assert read_document("heir.yml", {})["B"]["x"] == 1


def test_a_key_may_be_repeated_as_it_may_for_them():
    assert load(model=MODEL + "weights: later").weights == "later"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("architecture: TopDownHRNet", "config for keypoints (architecture: TopDownHRNet)"),
        ("EvalDataset: !KeypointBottomUpCocoDataset {}", "config for keypoints"),
        ("metric: MOT", "config for tracking"),
        ("metric: RBOX", "config for rotated boxes"),
        ("metric: WiderFace", "WiderFace, is neither COCO nor VOC"),
        ("map_type: area", "map_type"),
        ("EvalDataset: !MyData {anno_path: a}", "MyData"),
        ("EvalDataset: {sample_num: few}", "EvalDataset.sample_num"),
        ("nms: {keep_top_k: 5}", "cannot hold nms.keep_top_k"),
        ("epoch: &a [*a]", "past the limit"),
    ],
)
def test_what_cannot_be_scored_is_named(line, message):
    assert message in refusal(load, model=MODEL + line)


def test_a_tag_for_python_builds_nothing():
    assert load(model=MODEL + "epoch: !!python/object/apply:os.mkdir [made]").weights
    assert not os.path.exists("made")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("wieghts=a", "Did you mean 'weights'?"),
        ("EvalDatset.anno_path=a", "Did you mean 'EvalDataset'?"),
        ("EvalDataset.anno_pth=a", "Did you mean 'anno_path'?"),
    ],
)
def test_mistyped_options_are_named(option, message):
    assert message in refusal(load, option)


def test_their_metric_key_needs_their_config():
    assert "metric is a section" in refusal(load_config, None, {"metric": "VOC"})
