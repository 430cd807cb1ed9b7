"""`infer`: images without labels to `infer.json` and drawn pictures."""

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import numpy as np

from ppdet_eval.arrays import Floats, Pixels, run_slices
from ppdet_eval.boxes import Detections
from ppdet_eval.config.schema import Config, as_list
from ppdet_eval.data.class_names import read_classes
from ppdet_eval.data.dataset_files import images_to_infer
from ppdet_eval.data.export import infer_json
from ppdet_eval.data.images import ImageInfo
from ppdet_eval.data.thresholds import read_score_thresholds
from ppdet_eval.errors import CheckpointError, InputError, Problems, some_of
from ppdet_eval.models.discovery import Model
from ppdet_eval.models.routes import choose_route
from ppdet_eval.output_folder import OutputFolder, ScratchFile
from ppdet_eval.paths import name_uniquely
from ppdet_eval.pipeline.models import find_weights, open_predictor, with_classes_of, workspace_for
from ppdet_eval.prediction.runner import LocalRunner, TaskUpdate
from ppdet_eval.progress import Progress
from ppdet_eval.report.style import notes_on_fonts
from ppdet_eval.results import Inference

_THREADS = 4


def run_infer(config: Config, progress: Progress, in_hand: Sequence[object] = ()) -> Inference:
    model, classes, images = _read_model_and_images(config, in_hand)
    threshold = read_score_thresholds(config.draw_threshold, classes, "draw_threshold")
    thresholds = np.full(len(classes), threshold)
    to_draw = images if config.draw else {}
    output = OutputFolder(
        config, "infer", [*model.files(), *(each.path for each in images.values())]
    )
    output.claim(["infer.json"])
    _claim_pictures(to_draw, output)

    with workspace_for(config, "infer") as workspace:
        ordered = list(images.values())
        source = choose_route(model, model.read_digest(), config, classes, ordered[0], workspace)
        with output, closing(_Drawer(to_draw, classes, thresholds, output)) as drawer:
            runner = LocalRunner(workspace, originals=drawer.originals if config.draw else None)
            with open_predictor(config, len(classes), runner, output, progress) as predictor:
                ((_, answer),) = predictor.predict([source], ordered, drawer.draw_new)
            if isinstance(answer, CheckpointError):
                raise answer
            found = answer.detections
            pictures = drawer.draw_the_rest(found, progress)
            output.publish({**pictures, "infer.json": infer_json(list(images), found)})

    counts = np.bincount(
        found.label[found.score >= thresholds[found.label]], minlength=len(classes)
    )
    by_class = dict(zip(classes, thresholds.tolist(), strict=True))
    font_notes = notes_on_fonts(classes) if config.draw else []
    return Inference(
        checkpoint=str(model.path),
        images=len(images),
        detections=len(found),
        draw_threshold=threshold if isinstance(threshold, float) else by_class,
        drawn=dict(zip(classes, counts.tolist(), strict=True)),
        notes=[*as_list(config.note), *answer.notes, *font_notes],
        output_dir=str(output.path),
        pictures=len(pictures),
        classes=classes,
        boxes=_rows_by_image(list(images), found),
    )


def _read_model_and_images(
    config: Config, in_hand: Sequence[object]
) -> tuple[Model, list[str], dict[str, ImageInfo]]:
    problems = Problems()
    with problems.catching():
        models = {model.path: model for model in find_weights(config, in_hand)}
        config = with_classes_of(list(models.values()), config)
        if len(paths := name_uniquely(list(models))) > 1:
            problems.add(
                f"infer takes one checkpoint, but weights gives {some_of(paths)}. "
                f"Choose one, such as weights={[*paths.values()][-1]}"
            )
    with problems.catching():
        if not config.classes:
            raise InputError("classes is not set. List the names in the order of training.")
        classes = read_classes(config.classes)
    images = images_to_infer(config, problems)
    problems.raise_if_any()
    return next(iter(models.values())), classes, images


def _rows_by_image(names: list[str], found: Detections) -> dict[str, Floats]:
    table = np.column_stack([found.label, found.score, found.box])
    parts = run_slices(np.bincount(found.image, minlength=len(names)))
    return {name: table[rows] for name, rows in zip(names, parts, strict=True)}


def _picture_name(image_name: str) -> str:
    return f"pictures/{image_name}.jpg"


def _claim_pictures(images: dict[str, ImageInfo], output: OutputFolder) -> None:
    output.claim(map(_picture_name, images))
    folder = output.path / "pictures"
    image_folders = {os.path.dirname(image.path) for image in images.values()}
    if os.path.realpath(folder) in map(os.path.realpath, image_folders):
        raise InputError(
            f"The pictures would be drawn among the input, in {folder}. Choose another output_dir."
        )


class _Drawer:
    """Draws the pictures while the model runs, so that no image is decoded twice.

    `thresholds` [classes] are the lowest scores that are drawn.
    """

    def __init__(
        self,
        images: dict[str, ImageInfo],
        classes: list[str],
        thresholds: Floats,
        output: OutputFolder,
    ) -> None:
        self.originals: dict[str, Pixels] = {}  # the readers leave each decoded image here
        self._images = images
        if images:
            from ppdet_eval.report.pictures import Painter  # it imports OpenCV

            self._painter = Painter(classes)
        self._thresholds, self._output = thresholds, output
        self._threads = ThreadPoolExecutor(_THREADS)
        self._drawn: dict[str, Future[ScratchFile]] = {}  # these two by name
        self._shown: dict[str, Detections] = {}
        self._unfinished: deque[Future[ScratchFile]] = deque()
        self._name_of = {image.key: name for name, image in images.items()}

    def draw_new(self, update: TaskUpdate) -> None:
        """Draws the images that were just predicted."""
        for predictions in update.by_variant:
            for key, prediction in predictions.items():
                if (pixels := self.originals.pop(key, None)) is not None:
                    found = Detections.from_images([prediction.detections.rows])
                    self._start(self._name_of[key], found, pixels)

    def draw_the_rest(self, found: Detections, progress: Progress) -> dict[str, ScratchFile]:
        """Draws copies, what came from the store or a cluster, and what a shortcut got wrong.

        Returns all the pictures.
        """
        parts = run_slices(np.bincount(found.image, minlength=len(self._images)))
        by_name = {name: found[rows] for name, rows in zip(self._images, parts, strict=False)}
        left = [name for name, final in by_name.items() if not self._shows(name, final)]
        progress.begin("Drawing", len(left))
        for name in left:
            self._start(name, by_name[name], None)
            progress.advance()
        return {_picture_name(name): self._drawn[name].result() for name in self._images}

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _shows(self, name: str, found: Detections) -> bool:
        return name in self._shown and all(
            np.array_equal(getattr(self._shown[name], column), getattr(found, column))
            for column in ("label", "score", "box")
        )

    def _start(self, name: str, found: Detections, pixels: Pixels | None) -> None:
        if len(self._unfinished) >= _THREADS:  # each holds a whole image
            self._unfinished.popleft().result()
        self._shown[name] = found
        self._drawn[name] = self._threads.submit(self._draw, self._images[name], found, pixels)
        self._unfinished.append(self._drawn[name])

    def _draw(self, image: ImageInfo, found: Detections, pixels: Pixels | None) -> ScratchFile:
        from ppdet_eval.data.pixels import load_pixels

        confident = found[found.score >= self._thresholds[found.label]]
        pixels = load_pixels(image) if pixels is None else pixels
        return self._output.set_aside(self._painter.drawn(pixels, confident))
