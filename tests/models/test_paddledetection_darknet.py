"""YOLOv3-DarkNet53 from PaddleDetection's and PaddleX's files, which needs no ppdet."""

import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import ppdet_eval
from ppdet_eval.config import load_config
from ppdet_eval.detectors.preprocessing_steps import NormalizeImage, Resize
from ppdet_eval.models.checkpoint import parse_checkpoint
from ppdet_eval.models.discovery import expected_input_hw
from ppdet_eval.models.yolov3.paddlex import paddlex_classes
from tests.fuzzing import damaged
from tests.support import (
    copy_ppdet,
    edit,
    noise,
    read_json,
    refusal,
    save_tiny_checkpoint,
    tiny_tensors,
    write,
)
from tests.workloads import save_checkpoint, source_at

CONFIG = """
architecture: YOLOv3
norm_type: sync_bn
metric: VOC
num_classes: 3
EvalDataset: !VOCDataSet {dataset_dir: data, anno_path: test.txt, label_list: label_list.txt}
EvalReader:
  sample_transforms:
  - Decode: {}
  - Resize: {target_size: [608, 608], keep_ratio: False, interp: 2}
  - NormalizeImage: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], is_scale: True}
  - Permute: {}
YOLOv3: {backbone: DarkNet, neck: YOLOv3FPN, yolo_head: YOLOv3Head, post_process: BBoxPostProcess}
DarkNet: {depth: 53, return_idx: [2, 3, 4]}
BBoxPostProcess:
  decode: {name: YOLOBox, conf_thresh: 0.005, downsample_ratio: 32, clip_bbox: true}
  nms: {name: MultiClassNMS, score_threshold: 0.01, nms_threshold: 0.45, nms_top_k: 1000}
"""
MODEL_YML = """
Model: YOLOv3
Transforms:
- Resize:
    interp: CUBIC
    target_size: !!python/tuple [64, 96]
- Normalize: {mean: [0.5, 0.5, 0.5], std: [0.25, 0.25, 0.25], max_val: [510, 510, 510]}
_Attributes:
  labels: [cat, dog]
  model_type: detector
_init_params:
  anchors: [[1, 2], [3, 4], [5, 6], [7, 8], [9, 10], [11, 12], [13, 14], [15, 16], [17, 18]]
  anchor_masks: null
  backbone: DarkNet53
  nms_score_threshold: 0.02
  nms_keep_topk: 7
status: Normal
version: 2.1.0
"""
CHECKPOINT = Path("epoch_1/model.pdparams")


def source_of(changes=(), text=CONFIG):
    config = load_config(write("theirs.yml", text), dict(changes))
    return source_at(write("a.pdparams", ""), config, ["a", "b", "c"])


def paddlex_source(changes=(), text=MODEL_YML):
    write("epoch_1/model.yml", text)
    config = load_config(None, dict(changes))
    return source_at(write(CHECKPOINT, ""), config, ["cat", "dog"])


def test_the_built_in_network_predicts_what_paddledetection_does(shared):
    bccd = shared / "real/bccd"
    reference = sorted((bccd / "paddledetection").iterdir())[0]
    changes = {"EvalDataset.dataset_dir": bccd, "EvalDataset.sample_num": 2, "reader.workers": 0}
    weights = bccd / "checkpoints" / reference.stem
    ppdet_eval.test(write("theirs.yml", CONFIG), weights=weights, report=False, **changes)
    theirs, ours = dict(read_json(reference)), read_json("output/infer.json")
    assert len(ours) == 2
    for name, rows in ours:
        is_close = (np.abs(np.array(rows)[:, None] - theirs[name]) <= 0.02).all(axis=2)
        assert is_close.any(axis=0).all() and is_close.any(axis=1).all()


def test_the_users_keys_beat_the_configs():
    anchors = [[side, side] for side in range(1, 10)]
    source = source_of({"nms.keep_top_k": 5, "reader.size": 416, "YOLOv3Head.anchors": anchors})
    assert (source.nms_keys["keep_top_k"], source.nms_keys["conf_threshold"]) == (5, 0.005)
    assert (source.decoding.model.anchors[-1], source.preprocessing.input_hw) == (
        (9, 9),
        (416, 416),
    )
    assert source.nms_keys["normalized"] and source.decoding.truncates_size
    assert expected_input_hw(load_config("theirs.yml")) == (608, 608)


@pytest.mark.parametrize(
    "change",
    [
        {"YOLOv3.backbone": "MobileNet"},
        {"DarkNet.return_idx": [1, 2, 3]},
        {"DarkNet.act": "mish"},
        {"norm_type": "gn"},
        {"YOLOv3Head.iou_aware": True},
        {"BBoxPostProcess.decode.scale_x_y": 1.05},
        {"BBoxPostProcess.decode.clip_bbox": False},
        {"BBoxPostProcess.nms.name": "MatrixNMS"},
        {"BBoxPostProcess.nms.nms_eta": 0.9},
    ],
)
def test_any_other_setting_needs_their_ppdet(change):
    assert "only PaddleDetection can build" in refusal(source_of, change)


def test_a_paddlex_folder_is_the_whole_command(pets):
    save_tiny_checkpoint(CHECKPOINT)
    write("epoch_1/model.yml", MODEL_YML)
    data = {"images": "images", "annotations": "xmls"}
    ppdet_eval.test(weights="epoch_1", dataset=data, report=False, reader={"workers": 0})
    assert [len(rows) for _, rows in read_json("output/infer.json")] == [7, 7]


def test_paddlex_2():
    source = paddlex_source({"nms.nms_top_k": 9})
    assert paddlex_classes(CHECKPOINT) == ["cat", "dog"]
    assert (source.decoding.model.anchors[1], source.nms_keys["nms_top_k"]) == ((3, 4), 9)
    assert (source.nms_keys["conf_threshold"], source.nms_keys["normalized"]) == (0.005, True)
    resized = source.preprocessing.resize(noise())
    image = source.preprocessing.network_inputs([resized])["image"][0].transpose(1, 2, 0)
    assert image.shape == (64, 96, 3)
    np.testing.assert_allclose(image, (resized.pixels / 510 - 0.5) / 0.25, atol=1e-6)


def test_paddlex_1():
    source = paddlex_source(text=MODEL_YML.replace("2.1.0", "1.3.11") + "TransformsMode: BGR")
    assert (source.nms_keys["conf_threshold"], source.nms_keys["normalized"]) == (0.02, False)
    assert (source.preprocessing.input_hw, source.preprocessing.channel_order) == ((96, 64), "bgr")
    assert list(map(type, source.preprocessing.steps)) == [NormalizeImage, Resize]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("DarkNet53", "MobileNetV1", "describes YOLOv3 MobileNetV1"),
        ("- Resize", "- ResizeByShort", "its Transforms are ResizeByShort, Normalize"),
        ("CUBIC", "RANDOM", "RANDOM"),
        ("[17, 18]", "[17]", "model.anchors cannot be"),
        ("!!python/tuple", "!!python/object/apply:list", "target_size"),
    ],
)
def test_what_paddlex_wrote_and_is_not_built_in_is_named(old, new, message):
    error = refusal(paddlex_source, text=MODEL_YML.replace(old, new))
    assert message in error and "model.yml" in error


def test_another_tools_model_yml_is_passed_over():
    write("epoch_1/model.yml", "layers: 53")
    assert paddlex_classes(CHECKPOINT) is None


@pytest.mark.parametrize(("read", "text"), [(source_of, CONFIG), (paddlex_source, MODEL_YML)])
def test_a_damaged_file_gives_a_source_or_an_input_error(read, text):
    sources = []
    for seed in range(100):
        with suppress(ppdet_eval.InputError):
            sources.append(read(text=damaged(text.encode(), random.Random(seed))))
    assert 0 < len(sources) < 100


@pytest.mark.parametrize(
    ("line", "message"),
    [("EvalReader:", "has no EvalReader"), ("EvalReader: {dataset: !VOCDataSet {}}", "0.x")],
)
def test_a_config_without_a_reader_of_ours_is_named(line, message):
    assert message in refusal(source_of, text=CONFIG + line)


def test_each_paddlex_run_has_its_own_order_of_classes(pets):
    tensors = tiny_tensors()
    swapped = dict(tensors)
    for key in (key for key in tensors if "yolo_output" in key):
        swapped[key] = tensors[key][np.arange(21).reshape(3, 7)[:, [0, 1, 2, 3, 4, 6, 5]].ravel()]
    for name, weights, labels in (("a", tensors, "[cat, dog]"), ("b", swapped, "[dog, cat]")):
        save_checkpoint(weights, Path(name, CHECKPOINT))
        write(f"{name}/epoch_1/model.yml", MODEL_YML.replace("[cat, dog]", labels))
    ppdet_eval.test(
        weights=["a", "b"], dataset={"images": "images", "annotations": "xmls"}, report=False
    )
    first, second = (read_json(path) for path in sorted(Path("output/predictions").iterdir()))
    for (_, rows), (_, others) in zip(first, second, strict=True):
        np.testing.assert_allclose(sorted(rows), sorted(others), atol=1e-4)


@pytest.fixture
def reversed_neck(shared):
    """Settings for a checkpoint whose neck takes the backbone's features first, in a checkout."""
    tensors = parse_checkpoint((shared / "real/bccd/checkpoints/epoch_100.pdparams").read_bytes())
    save_checkpoint(tensors, Path("usual.pdparams"))
    for head in (1, 2):
        key = f"neck.yolo_block.{head}.conv_module.conv0.conv.weight"
        tensors[key] = np.roll(tensors[key], -tensors[key].shape[1] // 3, axis=1)
    save_checkpoint(tensors, Path("reversed.pdparams"))
    write("checkout/configs/yolov3.yml", CONFIG)
    data = {"EvalDataset.dataset_dir": shared / "real/bccd", "EvalDataset.sample_num": 4}
    return data | {"config": "checkout/configs/yolov3.yml", "report": False}


def test_in_a_checkout_that_cannot_be_imported_the_statistics_decide(reversed_neck):
    write("checkout/ppdet/__init__.py", "import no_such_library")
    heir = write("mine.yml", "_BASE_: [checkout/configs/yolov3.yml]")
    evaluation = ppdet_eval.test(**reversed_neck | {"config": heir}, weights=["usual", "reversed"])
    assert "opposite of the usual order. Set model.python" in evaluation.refused["reversed"]
    assert evaluation.mAP > 0.8 and any("no_such_library" in note for note in evaluation.notes)


def test_a_proof_holds_only_for_the_settings_that_it_was_made_with(reversed_neck, trainer_python):
    copy_ppdet(trainer_python, "checkout")
    narrow_ppdet_in("checkout")
    layers = "checkout/ppdet/modeling/layers.py"
    edit(layers, "kwargs = self.__dict__.copy()", "kwargs = dict(vars(self), score_threshold=0.4)")
    settings = reversed_neck | {"model.python": trainer_python, "weights": "usual"}
    alike = ppdet_eval.test(**settings, nms={"score_threshold": 0.4})
    assert alike.best_result.route.startswith("the built-in")
    assert ppdet_eval.test(**settings).mAP == pytest.approx(alike.mAP, abs=1e-4)


def test_the_built_in_network_is_held_against_the_checkouts(reversed_neck, trainer_python):
    copy_ppdet(trainer_python, "checkout")
    settings = reversed_neck | {"model.python": trainer_python}
    too_wide = ppdet_eval.test(**settings, weights="usual")
    assert any("cannot load it" in note for note in too_wide.notes)
    narrow_ppdet_in("checkout")
    usual = ppdet_eval.test(**settings, weights="usual").best_result
    assert usual.route == "the built-in YOLOv3, on ncnn (cpu)"
    edit("checkout/ppdet/modeling/necks/yolo_fpn.py", "[route, block]", "[block, route]")
    evaluation = ppdet_eval.test(**settings, weights="reversed")
    assert evaluation.mAP == pytest.approx(usual.mAP, abs=1e-4)
    assert evaluation.best_result.route == "your ppdet, on ncnn (cpu)"
    assert any("the built-in YOLOv3 gives other boxes" in note for note in evaluation.notes)


def narrow_ppdet_in(checkout):
    """So that its YOLOv3 has one eighth of the channels."""
    backbone = f"{checkout}/ppdet/modeling/backbones/darknet.py"
    edit(backbone, "ch_out=32,", "ch_out=4,")
    edit(backbone, "ch_in=32,", "ch_in=4,")
    edit(backbone, "ch_out=32 * 2,", "ch_out=8,")
    edit(backbone, "[64, 128, 256, 512, 1024]", "[8, 16, 32, 64, 128]")
    for old, new in (("512 //", "64 //"), ("256 //", "32 //"), ("1024 //", "128 //")):
        edit(f"{checkout}/ppdet/modeling/necks/yolo_fpn.py", old, new)
