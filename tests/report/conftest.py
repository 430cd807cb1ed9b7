import os
import shutil
from pathlib import Path

import pytest

from tests.support import SCORE, write, write_image, write_json, xml
from tests.workloads import write_scoring_files

NAMES = ["</script>", "=1+1", "[red]", "$x$", "小蠹", "$\\bad{$", "_hidden", "<b>&amp;<!--"]


@pytest.fixture
def awkward_names():
    """Each name is a class, an image and a set of predictions. Returns the settings."""
    names = [name.replace("\\", "").replace("/", "") for name in NAMES]
    for label, name in enumerate(names):
        write_image(f"images/{name}.jpg", label)
        write(f"xmls/{name}.xml", xml((NAMES[label], 10, 10, 50, 50)))
    rows = [[[k, 0.5, 10, 10, 50, 50], [k, 0.9, 60, 9, 90, 40]] for k in range(len(names))]
    for name in names:
        write_json(f"saved/{name}.json", list(zip(names, rows, strict=True)))
    return SCORE | {"classes": NAMES, "predictions": "saved", "dataset.images": "images"}


@pytest.fixture
def saved(tmp_path):
    """Writes a generated world's labels and sets of predictions. Returns the settings."""

    def save(world, **sets):
        options = write_scoring_files(tmp_path, world, sets)
        return dict(option.split("=", 1) for option in options) | {"report": False}

    return save


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, chromium_sandbox=os.getuid() > 0)


@pytest.fixture
def open_report(browser):
    """Opens a report offline. The page may neither complain nor ask for another file."""
    complaints, requests, addresses = [], [], []

    def open_page(evaluation, **options):
        addresses.append(Path(evaluation.output_dir, "report.html").absolute().as_uri())
        page = browser.new_page(offline=True, **options)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(addresses[-1])
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert (complaints, [url for url in requests if not url.startswith("data:")]) == ([], addresses)
