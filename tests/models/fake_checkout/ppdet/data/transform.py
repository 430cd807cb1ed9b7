from dataclasses import dataclass
from os import mkdir  # noqa: F401  # their package has such names too

import cv2
import numpy as np


class Decode:
    def __call__(self, sample):
        image = cv2.imdecode(np.frombuffer(sample["image"], np.uint8), cv2.IMREAD_COLOR)
        return {"image": image[..., ::-1]}


@dataclass
class Resize:
    target_size: list
    keep_ratio: bool
    interp: int = 1

    def __call__(self, sample):
        image, size = sample["image"], self.target_size
        return {
            "image": cv2.resize(image, tuple(size[::-1]), interpolation=self.interp),
            "im_shape": np.float32(size),
            "scale_factor": np.float32(np.divide(size, image.shape[:2])),
        }


@dataclass
class Fill:
    value: int

    def __call__(self, sample):
        return dict(sample, image=np.full_like(sample["image"], self.value))


class Permute:
    def __call__(self, sample):
        return dict(sample, image=np.float32(sample["image"].transpose(2, 0, 1)))
