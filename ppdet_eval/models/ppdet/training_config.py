"""What a PaddleDetection config says of its network, and what of that their `ppdet` is given."""

import ast
import builtins
import re
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import yaml

from ppdet_eval.config.paddledetection import Document, read_document, task_of
from ppdet_eval.config.schema import Config
from ppdet_eval.detectors.preprocessing import Preprocessing
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError, count_of
from ppdet_eval.models.ppdet.installation import find_installation
from ppdet_eval.models.ppdet.reader import EvalReader, TheirPreprocessing, eval_reader

# These shape no prediction, so a change to them keeps the stored ones. With some, their trainer
# would write files.
_OUTSIDE_THE_NETWORK = {
    *("weights", "pretrain_weights", "save_dir", "metric", "map_type", "export", "use_gpu"),
    *("epoch", "snapshot_epoch", "log_iter", "worker_num", "LearningRate", "OptimizerBuilder"),
    *("slim", "amp", "use_ema", "use_vdl", "use_wandb", "uniform_output_enabled", "print_params"),
}
# What their trainer asks for, though it reads and saves nothing here.
_PLACEHOLDERS = {
    "metric": "COCO",
    "save_dir": "output",
    "use_gpu": False,
    "TestDataset": {"name": "ImageFolder"},
    "TestReader": {"sample_transforms": []},
}
# Set in a config, each makes a head stop before its final rows.
_EXPORT_SWITCHES = ("exclude_nms", "exclude_post_process", "export_onnx", "export_eb", "trt")
# Their layers pass the values of these keys to `eval`, and call what they get.
_EVALUATED_KEYS = (
    "stage_fn",
    "block_fn",
    "block_type",
    "norm_layer",
    "act_fn",
    "act_layer",
    "resnet",
)
_NAME_OF_A_LAYER = re.compile(r"((paddle\.)?nn\.(functional\.)?|F\.)?[A-Za-z]\w*")


class TrainingConfig(NamedTuple):
    file: str
    document: Document
    reader: EvalReader  # with the user's `reader` keys

    @classmethod
    def of(cls, config: Config) -> "TrainingConfig":
        file = config.model.config or ""
        document = read_document(file, config.model.options)
        return cls(file, document, eval_reader(document, file, config.set_in("reader")))

    def our_preprocessing(self, config: Config) -> Preprocessing | None:
        return None if config.model.own_reader else self.reader.as_ours(config.reader.channel_order)

    def their_preprocessing(self, config: Config, workspace: Workspace) -> TheirPreprocessing:
        self._refuse_code(msgspec.to_builtins(self.reader), "EvalReader")
        may_use_gpu = bool(self.document.get("use_gpu")) and config.engine != "ncnn"
        installation = find_installation(config.model, workspace)
        return TheirPreprocessing(
            channel_order=config.reader.channel_order,
            installation=replace(installation, may_use_gpu=may_use_gpu),
            reader_yaml=self.reader.as_yaml(),
            target_hw=self.reader.input_hw,
        )

    def preprocessing(self, config: Config, workspace: Workspace) -> Preprocessing:
        return self.our_preprocessing(config) or self.their_preprocessing(config, workspace)

    def require_boxes(self, class_count: int) -> None:
        architecture = self.document.get("architecture")
        if not isinstance(architecture, str):
            raise InputError(
                f"{self.file} names no architecture, so it is only a part of a config. Give the "
                "config that has it in its _BASE_, or an export of the model."
            )
        if task := task_of(architecture):
            raise InputError(
                f"{self.file}: {architecture} gives {task}, and only boxes are scored."
            )
        if (declared := str(self.document.get("num_classes", class_count))) != str(class_count):
            raise InputError(
                f"{self.file} has num_classes: {declared[:20]}, but the run has "
                f"{count_of(class_count, 'class')}. Set classes to those of its training, or mend "
                "num_classes."
            )

    def network_yaml(self, size_hw: tuple[int, int] | None) -> str:
        """For their trainer. Some heads fix their grids by `eval_size`, so that follows."""

        def adapted(section: Any) -> Any:
            if not isinstance(section, dict):
                return section
            changes: dict[str, Any] = dict.fromkeys(_EXPORT_SWITCHES, False)
            changes["pretrained"] = None  # or a backbone would fetch what the checkpoint replaces
            if size_hw and section.get("eval_size"):
                changes["eval_size"] = list(size_hw)
            return {key: changes.get(key, adapted(value)) for key, value in section.items()}

        network = adapted(
            {
                key: value
                for key, value in self.document.items()
                if key not in _OUTSIDE_THE_NETWORK and not key.endswith(("Dataset", "Reader"))
            }
        )
        self._refuse_code(network, "")
        return yaml.safe_dump(msgspec.to_builtins(_PLACEHOLDERS | network), sort_keys=False)

    def _refuse_code(self, value: object, key: str) -> None:
        """Forks evaluate further keys, so a call is refused under any key."""
        if isinstance(value, dict):
            for name, inner in value.items():
                self._refuse_code(name, key)
                self._refuse_code(inner, f"{key}.{name}".lstrip("."))
        elif isinstance(value, list):
            for inner in value:
                self._refuse_code(inner, key)
        elif isinstance(value, str | bytes):
            is_evaluated = key.rpartition(".")[2] in _EVALUATED_KEYS
            if _holds_a_call(value) or (is_evaluated and not _names_a_layer(str(value))):
                raise InputError(
                    f"{self.file}: {key[:100]} is {value[:60]!r}, which PaddleDetection could run "
                    "as Python. Give a plain name there."
                )


def _names_a_layer(text: str) -> bool:
    return bool(_NAME_OF_A_LAYER.fullmatch(text)) and not hasattr(builtins, text)


def _holds_a_call(text: str | bytes) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # `eval` would fail too
        return False
    return any(
        isinstance(node, ast.Call | ast.comprehension | ast.Lambda) for node in ast.walk(tree)
    )
