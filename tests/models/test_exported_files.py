"""An export's files as users have them: renamed, incomplete, damaged, or of another kind."""

import random
from contextlib import suppress
from pathlib import Path

import pytest

from ppdet_eval import InputError
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.models.discovery import Export
from ppdet_eval.models.export.files import files_of, is_export
from tests.fuzzing import damaged
from tests.models.test_exported import IMAGE, detect, source_of
from tests.models.tiny_export import STEPS, save_tiny_export
from tests.support import edit, execute, python, refusal, write


def classes_of(path):
    return Export(path).read_classes()


def folder_of(*names):
    for name in names:
        write(f"folder/{name}", "")
    return Path("folder")


@pytest.mark.parametrize(
    ("names", "used"),
    [
        ("infer_cfg.yml model.json model.pdiparams", None),
        ("inference.json inference.pdiparams inference.yml", None),
        ("infer_cfg.yml model.pdiparams model.pdmodel", None),
        ("infer_cfg.yml best.onnx", None),
        (
            "infer_cfg.yml model.json model.pdiparams model.pdmodel model.pdiparams.info a.onnx "
            "._model.pdiparams",
            "infer_cfg.yml model.json model.pdiparams",
        ),
    ],
)
def test_each_naming_is_found(names, used):
    folder = folder_of(*names.split())
    assert is_export(folder)
    assert {path.name for path in files_of(folder)} == set((used or names).split())


@pytest.mark.parametrize(
    "names",
    [
        "7.pdparams 7.pdmodel 7.pdopt",
        "model.pdparams inference.yml",
        "model.json",
        "a.onnx b.onnx infer_cfg.yml",
    ],
)
def test_other_folders_are_not_exports(names):
    assert not is_export(folder_of(*names.split()))


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("__model__ __params__ infer_cfg.yml", "Paddle 1.x"),
        ("model.pdmodel infer_cfg.yml", "no weights"),
        ("model.json infer_cfg.yml", "no weights"),
        ("model.pdiparams infer_cfg.yml", "no program"),
        ("model.json model.pdiparams", "no infer_cfg.yml"),
        ("inference.pdmodel inference.pdiparams", "no inference.yml"),
        ("a.json a.pdiparams b.json b.pdiparams infer_cfg.yml", "several exports (a, b)"),
    ],
)
def test_an_incomplete_export_gets_one_line(names, words):
    folder = folder_of(*names.split())
    assert is_export(folder)
    assert all(path.is_file() for path in files_of(folder))
    message = refusal(classes_of, folder)
    assert message.startswith("folder: ") and words in message and "\n" not in message


def test_paddlex_names_give_the_same_rows():
    path = save_tiny_export("model", Global={"model_name": "PicoDet-S"}, Hpi={"a": [1]})
    expected = detect(path).rows.tolist()
    for old, new in (("model.json", "json"), ("model.pdiparams", "pdiparams")):
        (path / old).rename(path / f"inference.{new}")
    (path / "infer_cfg.yml").rename(path / "inference.yml")
    assert detect(path).rows.tolist() == expected


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"arch": "HRNet", "Preprocess": [{"type": "TopDownEvalAffine"}]}, "for keypoints"),
        ({"arch": "SOLOv2"}, "for masks alone"),
        ({"arch": "FairMOT"}, "for tracking"),
        ({"tracker": {"conf_thres": 0.4}}, "for tracking"),
        ({"metric": "RBOX"}, "rotated boxes"),
        ({"arch": "CLRNet"}, "for lanes"),
        ({"Preprocess": [{"type": "WarpAffine"}, *STEPS]}, "'WarpAffine' is not supported"),
        ({"Preprocess": None}, "no Preprocess"),
        ({"label_list": []}, "no label_list"),
        ({"label_list": ["cat", ["dog"]]}, "entry 2"),
        ({"NMS": {"nms_threshold": 7}}, "nms_threshold"),
    ],
)
def test_another_kind_of_model_gets_one_line(changes, words):
    message = refusal(classes_of, save_tiny_export("model", **changes))
    assert message.startswith(str(Path("model/infer_cfg.yml"))) and words in message
    assert "\n" not in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
def test_class_names_stay_as_they_were_typed(encoding):
    description = save_tiny_export("model") / "infer_cfg.yml"
    edit(description, "- cat\n- dog", "- no\r\n- 007\r\n- 红脂大小蠹")
    write(description, description.read_text("utf-8"), encoding)
    assert classes_of(Path("model")) == ["no", "007", "红脂大小蠹"]


@pytest.mark.parametrize("name", ["model.json", "model.pdiparams"])
def test_a_file_that_is_cut_short_is_named(name):
    path = save_tiny_export("model") / name
    write(path, path.read_bytes()[:-40])
    assert refusal(detect, path.parent).startswith(f"{path}: ")


def test_an_export_that_changes_before_it_is_loaded_is_refused():
    source = source_of(save_tiny_export("model"))
    save_tiny_export("model", seed=1)
    assert "changed during the run" in refusal(source.load, Workspace())


def fuzz_description(seeds):
    """Counts the descriptions that were accepted. It works in the current folder."""
    pad = [{"type": "Pad", "size": [64, 64]}, {"type": "PadStride", "stride": 32}]
    path = save_tiny_export("model", Preprocess=STEPS + pad, NMS={"keep_top_k": 9}, fpn_stride=[8])
    clean, accepted = (path / "infer_cfg.yml").read_bytes(), 0
    for seed in seeds:
        write(path / "infer_cfg.yml", damaged(clean, random.Random(seed)))
        with suppress(InputError):
            preprocessing = source_of(path).preprocessing
            preprocessing.network_inputs([preprocessing.resize(IMAGE)])
            accepted += 1
    return accepted


def test_a_damaged_description_is_read_or_refused():
    assert 0 < fuzz_description(range(300)) < 300


def test_a_source_is_made_without_paddle():
    save_tiny_export("model")
    code = (
        "from pathlib import Path\n"
        "from ppdet_eval.config.schema import Config\n"
        "from ppdet_eval.models import discovery, routes\n"
        "model = discovery.Export(Path('model'))\n"
        "routes.choose_route(model, '', Config(), ['cat', 'dog'], None, None)\n"
        "print({'paddle', 'ncnn', 'onnxruntime', 'cv2'} & set(sys.modules))"
    )
    assert execute(python(code)).out == "set()\n"
