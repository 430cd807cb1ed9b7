import pytest

from ppdet_eval.models.discovery import find_models
from ppdet_eval.paths import name_uniquely
from tests.support import refusal, write

PICKLE = b"\x80\x04"


def find_checkpoints(places):
    return [model.path for model in find_models(places)]


@pytest.mark.parametrize(
    ("files", "weights", "names"),
    [
        (["10.pdparams", "9.pdparams", "9.pdopt", "9.pdema", "log.txt"], "run", ["9", "10"]),
        (["yolo_050.pdparams", "yolo_050.pdopt"], "run/yolo_050", ["yolo_050"]),
        (["yolo_050.pdparams", "yolo_9", "yolo_9.pdopt"], "run/yolo*", ["yolo_9", "yolo_050"]),
        (["model_final.pdparams", "best_model.pdparams"], "run", ["best_model", "model_final"]),
        (
            ["epoch_10/model.pdparams", "epoch_5/model.pdparams", "last.pdparams"],
            "run",
            ["epoch_5_model", "epoch_10_model", "last"],
        ),
        (["pretrain/DarkNet53_pretrained.pdparams", "epoch_1/model.pdparams"], "run", ["model"]),
        (["pretrain/5.pdparams"], "run/pretrain", ["5"]),
        (["lr0.5.pdparams", "._lr0.5.pdparams", ".cache/1.pdparams"], "run", ["lr0.5"]),
    ],
)
def test_checkpoints_as_people_save_them(files, weights, names):
    for file in files:
        write(f"run/{file}", PICKLE)
    assert list(name_uniquely(find_checkpoints([weights]))) == names


def test_one_file_named_twice_is_one_checkpoint():
    write("run/1.pdparams", PICKLE)
    assert len(find_checkpoints(["run", "./run/1"])) == 1


def test_a_wrong_path_says_where_paths_start(tmp_path):
    assert f"none are at run. Paths start from {tmp_path}" in refusal(find_checkpoints, ["run"])


def test_linked_folders_are_followed_once(tmp_path):
    write("run/1/model.pdparams", PICKLE), write("disk/model.pdparams", PICKLE)
    for link, target in {"run/0": "run/1", "run/2": "disk", "disk/back": "run"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert list(name_uniquely(find_checkpoints(["run"]))) == ["1_model", "2_model"]
