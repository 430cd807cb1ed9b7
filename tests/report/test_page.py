import csv
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ppdet_eval
from benchmarks.simulation import World
from benchmarks.workloads import write_scoring_files
from tests.support import SCORE, TEST, options, write, write_image, write_json, xml

NAMES = ["<script>", "=1+1", "[red]", "$x$", "小蠹", "$\\bad{$", "_hidden"]
AWKWARD = SCORE | {"classes": NAMES, "predictions": "saved", "dataset.images": "images"}


@pytest.fixture
def awkward_names():
    """Each name is a class, an image and a set of predictions."""
    names = [name.replace("\\", "") for name in NAMES]
    for label, name in enumerate(names):
        write_image(f"images/{name}.jpg", label)
        write(f"xmls/{name}.xml", xml((NAMES[label], 10, 10, 50, 50)))
    rows = [[[k, 0.5, 10, 10, 50, 50], [k, 0.9, 60, 9, 90, 40]] for k in range(len(names))]
    for name in names:
        write_json(f"saved/{name}.json", list(zip(names, rows, strict=True)))


def test_names_stay_text_in_the_terminal_and_the_tables(awkward_names, cli):
    outcome = cli("score", *options(AWKWARD | {"export": "ranked"}))
    assert all(f"\n{name} " in outcome.out for name in NAMES)
    for table in ("classes", "checkpoints", "ranked"):
        text = Path(f"output/score/tables/{table}.csv").read_text("utf-8-sig")
        cells = {cell for row in csv.reader(io.StringIO(text)) for cell in row}
        assert {"<script>", "'=1+1", "[red]", "$x$", "小蠹"} <= cells
        assert "=1+1" not in cells


def test_the_terminal_obeys_no_escape_code(pets, cli):
    outcome = cli("score", *options(SCORE | {"classes": ["cat", "dog", "\x1b[2J"]}))
    assert "\\x1b[2J" in outcome.out
    assert "\x1b" not in outcome.out + outcome.err


def test_the_page_in_a_browser(awkward_names):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    ppdet_eval.score(**AWKWARD | {"report": True})
    address, complaints, requests = Path("output/score/report.html").absolute().as_uri(), [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, chromium_sandbox=os.getuid() > 0)
        page = browser.new_page(offline=True)
        page.on("console", complaints.append)
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert set(NAMES) <= set(page.locator("td").all_inner_texts())
        assert page.locator("script").count() == 0
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 5
        assert page.locator("svg image").count() >= 6
    assert (complaints, [url for url in requests if not url.startswith("data:")]) == ([], [address])


def test_names_stay_text_in_plots(awkward_names, monkeypatch):
    from matplotlib.backends.backend_agg import RendererAgg

    drawn, draw_text = set(), RendererAgg.draw_text

    def spy(self, gc, x, y, text, font, angle, ismath=False, mtext=None):
        drawn.add((text, ismath))
        draw_text(self, gc, x, y, text, font, angle, ismath, mtext)

    monkeypatch.setattr(RendererAgg, "draw_text", spy)
    ppdet_eval.score(**AWKWARD | {"report": True})
    assert {(text, False) for name in NAMES for text in (name, f"{name} (50.00)")} <= drawn


def test_chinese_is_drawn_with_a_font_that_has_it(run):
    def picture(name):
        settings = TEST | {"weights": "run/epoch_1", "classes": [name, "x"], "draw_threshold": 0}
        if ppdet_eval.infer(**settings).notes:
            pytest.skip("no installed font has Chinese")
        return np.array(Image.open("output/infer/pictures/a.1.jpg"))

    assert (picture("小蠹") != picture("天牛")).any()  # two pairs of empty boxes would be alike


@pytest.mark.parametrize(("sets", "classes"), [(1, 1), (45, 30)])
def test_few_and_many(cli, tmp_path, sets, classes):
    world = World.draw(12, classes)
    found = {f"epoch_{k}": world.detect(k / 20, seed=k) for k in range(sets)}
    assert cli("score", "-o", *write_scoring_files(tmp_path, world, found)).status == 0
    plots = {path.stem for path in Path("output/score/plots").iterdir()}
    assert plots == {"precision_recall", "f1", "confusion", "errors", *["checkpoints"] * (sets > 1)}
