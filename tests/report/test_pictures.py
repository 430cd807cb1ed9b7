import io

import numpy as np
import pytest
from PIL import Image

from ppdet_eval.boxes import Detections
from ppdet_eval.report.pictures import Painter
from ppdet_eval.report.style import fonts_for
from tests.support import execute, python


def picture(rows, name="cat", size_hw=(200, 300)):
    pixels = np.broadcast_to(np.uint8([200, 30, 30]), (*size_hw, 3))  # read-only, and strided
    jpeg = Painter([name]).drawn(pixels, Detections.from_images([np.reshape(rows, (-1, 6))]))
    return np.array(Image.open(io.BytesIO(jpeg)), int)


def test_a_box_and_its_caption_are_drawn_in_their_place():
    plain = picture([])
    assert np.abs(plain - [200, 30, 30]).max() < 4
    changed = np.abs(picture([0, 0.9, 50, 60, 150, 160]) - plain).max(axis=2) > 60
    rows, columns = np.nonzero(changed)
    assert [columns.min(), rows.min(), columns.max(), rows.max()] == pytest.approx(
        [50, 44, 150, 160], abs=1
    )
    assert not changed[66:155, 56:145].any()


@pytest.mark.parametrize("size_hw", [(1, 1), (5, 300), (300, 5), (2, 70_000)])
def test_any_box_fits_any_image(size_hw):
    rows = [[0, 0.9, -1e9, -1e9, 1e9, 1e9], [0, -3, 400, 400, 500, 500], [0, 70, 9, 9, 2, 2]]
    assert picture(rows, "x" * 99, size_hw).shape == (size_hw[0], min(size_hw[1], 65_500), 3)


@pytest.mark.parametrize("names", [("小蠹", "天牛"), ("жук", "оса")])
def test_other_scripts_are_drawn_with_a_font_that_has_them(names):
    if fonts_for(names)[1]:
        pytest.skip("no installed font has these letters")
    first, second = (picture([0, 0.9, 50, 60, 150, 160], name) for name in names)
    assert (first != second).any()  # two rows of empty boxes would be alike


def test_plain_names_need_no_matplotlib():
    code = (
        "import numpy as np\n"
        "from ppdet_eval.report.pictures import Detections, Painter\n"
        "found = Detections.from_images([np.zeros((1, 6))])\n"
        "Painter(['cat']).drawn(np.zeros((9, 9, 3), 'uint8'), found)\n"
        "print('matplotlib' in sys.modules)"
    )
    assert execute(python(code)).out == "False\n"
