"""Trains the sample's checkpoints on drawn images: YOLOv3-DarkNet53 at one eighth of its width.

python -m sample.train
"""

import math
from pathlib import Path

import cv2
import numpy as np
import paddle
from numpy.typing import NDArray
from paddle.vision.ops import yolo_loss

from ppdet_eval.models.yolov3.layer import YOLOv3
from ppdet_eval.models.yolov3.wiring import FULL_STEM_WIDTH, HEAD_STRIDES, kernel_shapes, wire
from sample.draw import SPECIES, draw_scene

SEED, SCENES = 2, 300
INPUT_SIZE, CROP, BATCH, MAX_BOXES = 608, 320, 8, 10
STEPS_PER_EPOCH, SAVED_EPOCHS = 40, (5, 10, 25)
ANCHORS = [10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326]
MASKS = [[6, 7, 8], [3, 4, 5], [0, 1, 2]]
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

Scene = tuple[NDArray[np.uint8], NDArray[np.float64]]


def narrow_model() -> YOLOv3:
    steps = wire()
    model = YOLOv3(steps, kernel_shapes(steps, FULL_STEM_WIDTH // 8, 3 * (5 + len(SPECIES))))
    for key, tensor in model.state_dict().items():
        if key.endswith("conv2.batch_norm.weight") and key.startswith("backbone"):
            tensor.set_value(tensor * 0.1)  # residual blocks start near the identity
        elif key.startswith("yolo_head") and key.endswith("weight"):
            tensor.set_value(tensor * 0.1)
        elif key.startswith("yolo_head"):
            tensor.set_value(np.tile([0, 0, 0, 0, -5] + [-2] * len(SPECIES), 3).astype("float32"))
    return model


def training_scene(rng: np.random.Generator) -> Scene:
    image, labels = draw_scene(rng)
    scale = [1, *[INPUT_SIZE / len(image)] * 4]
    resized = cv2.resize(image, (INPUT_SIZE, INPUT_SIZE))[..., ::-1].astype(np.uint8)
    return resized, np.array(labels) * scale


def random_batch(scenes: list[Scene], rng: np.random.Generator) -> list[paddle.Tensor]:
    images = np.zeros((BATCH, 3, CROP, CROP), np.float32)
    boxes = np.zeros((BATCH, MAX_BOXES, 4), np.float32)  # centre and size, as fractions
    classes = np.zeros((BATCH, MAX_BOXES), np.int32)
    for slot, index in enumerate(rng.integers(len(scenes), size=BATCH)):
        image, labels = scenes[index]
        left, top = corner = rng.integers(INPUT_SIZE - CROP + 1, size=2)
        crop = image[top : top + CROP, left : left + CROP]
        images[slot] = ((crop / 255 - MEAN) / STD).transpose(2, 0, 1)
        centres = ((labels[:, 1:3] + labels[:, 3:]) / 2 - corner) / CROP
        inside = ((centres > 0) & (centres < 1)).all(axis=1)
        sizes = (labels[:, 3:] - labels[:, 1:3]) / CROP
        boxes[slot, : inside.sum()] = np.hstack([centres, sizes])[inside]
        classes[slot, : inside.sum()] = labels[inside, 0]
    return [paddle.to_tensor(array) for array in (images, boxes, classes)]


def train(folder: Path) -> None:
    paddle.seed(SEED)
    rng = np.random.default_rng(SEED)
    scenes = [training_scene(rng) for _ in range(SCENES)]
    model = narrow_model()
    optimizer = paddle.optimizer.Adam(parameters=model.parameters())
    last_step = STEPS_PER_EPOCH * SAVED_EPOCHS[-1]
    for step in range(1, last_step + 1):
        optimizer.set_lr(2e-3 * min(step / 20, 1) * (1.02 + math.cos(math.pi * step / last_step)))
        images, boxes, classes = random_batch(scenes, rng)
        loss = paddle.add_n(
            [
                yolo_loss(
                    head, boxes, classes, ANCHORS, mask, len(SPECIES), 0.7, stride, None, False
                )
                for head, mask, stride in zip(model(images), MASKS, HEAD_STRIDES, strict=True)
            ]
        ).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        epoch, steps_left_over = divmod(step, STEPS_PER_EPOCH)
        if not steps_left_over:
            print(f"epoch {epoch}: loss {float(loss):.1f}", flush=True)
            if epoch in SAVED_EPOCHS:
                paddle.save(model.state_dict(), str(folder / f"epoch_{epoch:02}.pdparams"))


if __name__ == "__main__":
    train(Path(__file__).parent / "checkpoints")
