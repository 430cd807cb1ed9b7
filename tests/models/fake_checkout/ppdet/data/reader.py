import cv2
import numpy as np


def Decode(sample):
    image = cv2.imdecode(np.frombuffer(sample["image"], np.uint8), cv2.IMREAD_COLOR)
    return {"image": image[..., ::-1]}


def Resize(sample, target_size, keep_ratio, interp=1):
    return {
        "image": cv2.resize(sample["image"], tuple(target_size[::-1]), interpolation=interp),
        "im_shape": np.float32(target_size),
        "scale_factor": np.float32(np.divide(target_size, sample["image"].shape[:2])),
    }


def Fill(sample, value):
    return dict(sample, image=np.full_like(sample["image"], value))


def Permute(sample):
    return dict(sample, image=np.float32(sample["image"].transpose(2, 0, 1)))


def Compose(steps):
    def apply(sample):
        for step in steps:
            ((name, arguments),) = step.items()
            sample = globals()[name](sample, **arguments)
        return sample

    return apply


def BatchCompose(steps):
    return lambda samples: {name: array[None] for name, array in samples[0].items()}
