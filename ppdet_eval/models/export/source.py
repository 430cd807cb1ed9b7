"""An export as a model source."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ppdet_eval import limits
from ppdet_eval.config.schema import Config, NmsSettings
from ppdet_eval.detectors.decoding import DetrQueries, PicoDetLevels
from ppdet_eval.detectors.network import Network, ProgramNetwork
from ppdet_eval.detectors.network_detector import Identity, NetworkSource
from ppdet_eval.engines.workspace import Workspace
from ppdet_eval.errors import InputError, naming
from ppdet_eval.files import read_bytes
from ppdet_eval.graph.program import Program
from ppdet_eval.models.export.files import ExportFiles, export_digest, locate, read_description

# DETR suppresses nothing, and RT-DETR keeps its 300 best scores.
_DETR_NMS = NmsSettings(score_threshold=0, nms_threshold=1, nms_top_k=-1, keep_top_k=300)


@dataclass(frozen=True, kw_only=True)
class ExportSource(NetworkSource):
    @property
    def built_by(self) -> str:
        return "an export"

    def read_network(self, workspace: Workspace) -> Network:
        files = locate(self.path)
        network: Network
        if files.params:
            program = Program.read(files.model, files.params, workspace.translate)
            network = ProgramNetwork(program).without_masks()
        else:
            network = _read_onnx(files.model)
        if export_digest(self.path) != self.digest:  # its results would be stored as another's
            raise InputError(f"{self.path}: it changed during the run. Run again.")
        return network


def export_source(identity: Identity, config: Config) -> ExportSource:
    """No network is read yet."""
    files = locate(identity["path"])
    description = read_description(files.description)
    with naming(files.description):
        preprocessing = description.preprocessing.with_settings(config.set_in("reader"))
    is_detr = description.architecture == "DETR"
    return ExportSource(
        **identity,
        preprocessing=preprocessing,
        nms_keys=config.set_in("nms"),
        decoding=DetrQueries() if is_detr else PicoDetLevels(description.strides),
        default_nms=description.nms or (_DETR_NMS if is_detr else NmsSettings()),
        shares_network=description.architecture != "RCNN" and not _has_matrix_nms(files),
    )


def _read_onnx(path: Path) -> Network:
    if not all(map(find_spec, ("onnx", "onnxruntime"))):
        raise InputError(  # unpinned, they would replace the NumPy 1 that a trainer needs
            f"{path}: an ONNX file needs two packages: pip install onnx onnxruntime "
            f"numpy=={np.__version__}"
        )
    from ppdet_eval.models.export.onnx_network import OnnxNetwork, parse_model

    data = read_bytes(path, limits.CHECKPOINT_BYTES)
    with naming(path):
        return OnnxNetwork(parse_model(data))


def _has_matrix_nms(files: ExportFiles) -> bool:
    """Both of Paddle's formats spell out their operators' names."""
    return bool(files.params) and b"matrix_nms" in read_bytes(files.model, limits.CHECKPOINT_BYTES)
