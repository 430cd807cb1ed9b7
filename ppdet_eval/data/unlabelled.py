"""The images that `infer` runs on, which need no labels."""

from ppdet_eval.config.schema import Config
from ppdet_eval.data.image_paths import find_images, image_names, only_file
from ppdet_eval.data.images import ImageInfo, inspect_images
from ppdet_eval.errors import InputError, Problems
from ppdet_eval.files import natural_key


def images_to_infer(config: Config, problems: Problems) -> dict[str, ImageInfo]:
    """The images of `dataset.images` by name, in natural order, each checked to its last byte.

    A name holds folders, as in `cam1/0001`, only where stems collide. Faults go to `problems`.
    """
    with problems.catching():
        if not config.dataset.images:
            raise InputError("dataset.images is not set. Give an image, a folder or a glob.")
        found = find_images(config.dataset.images, "dataset.images")
        files = dict(zip(image_names([*found]), found.values(), strict=True))
        in_order = sorted(files, key=natural_key)
        chosen = {name: only_file(files[name], problems) for name in in_order}
        return inspect_images(chosen, problems, whole=True)
    return {}
