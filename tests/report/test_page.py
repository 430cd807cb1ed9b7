import base64
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ppdet_eval
from tests.report.conftest import NAMES
from tests.simulation import World
from tests.support import SCORE, score, write, write_json, xml

CELLS = "rows => rows.slice(1).map(row => [...row.cells].slice(1).map(cell => cell.textContent))"
DRAWN = """figures => figures.map(figure => ["hit", "alarm", "miss"].map(
    look => figure.querySelector(`path.${look}`).getAttribute("d").split("M").length - 1))"""


def shown_counts(page):
    return page.locator("#counts tr").evaluate_all(CELLS)


def drawn_boxes(page, where="#explorer figure:not([hidden])"):
    """[images, 3]: hits, false alarms and misses."""
    return np.array(page.locator(where).evaluate_all(DRAWN), int).reshape(-1, 3)


def counts_by_score(settings, threshold):
    settings = settings | {"metric.score_threshold": threshold, "output_dir": "again"}
    result = ppdet_eval.score(**settings | {"report": False}).best_result
    counts = [each.at_threshold for each in (*result.classes, result.overall)]
    return [
        [f"{number:,}" for number in (each.tp, each.fp, each.fn)]
        + ["n/a" if r is None else f"{100 * r:.2f}" for r in (each.precision, each.recall, each.f1)]
        for each in counts
    ]


def view_of(page):
    return [float(n) for n in page.locator("#enlarged svg").last.get_attribute("viewBox").split()]


@pytest.mark.parametrize(("protocol", "scale"), [("integral", 1), ("coco", 1), ("voc07", 100)])
def test_the_slider_counts_as_score_does(saved, open_report, protocol, scale):
    world = World.draw(20, classes=2)
    found = world.detect(0.5, seed=1, per_image=240)  # past coco's 100 of a class
    on_the_stops = np.where(np.arange(len(found)) % 2, found.score.round(2), found.score)
    settings = saved(world, a=replace(found, score=on_the_stops * scale))
    settings |= {"metric.protocol": protocol}
    evaluation = ppdet_eval.score(**settings | {"report": True})
    page, best_f1 = open_report(evaluation), evaluation.best_result.overall.best_f1
    at_start = shown_counts(page)
    assert at_start[-1][:3] == [str(best_f1.tp), str(best_f1.fp), str(best_f1.fn)]
    for position in (None, 0, 1, 29, 100):
        if position is not None:
            page.fill("#score", str(position))
        threshold = float(page.inner_text("#threshold"))
        if threshold <= 1:  # score takes no higher one
            expected = counts_by_score(settings, threshold)
            assert shown_counts(page) == expected
        totals = [int(cell.replace(",", "")) for cell in shown_counts(page)[-1][:3]]
        assert drawn_boxes(page).sum(axis=0).tolist() == totals
    page.click("text=Reset")
    page.evaluate("() => new Promise((done) => setTimeout(done))")  # the page redraws in a timer
    assert shown_counts(page) == at_start


def test_counts_stay_exact_when_there_are_too_many_boxes_to_draw(saved, open_report):
    world = World.draw(24, classes=3, objects=300)
    settings = saved(world, a=world.detect(0.5, seed=1, per_image=3000))
    page = open_report(ppdet_eval.score(**settings | {"report": True}))
    page.fill("#score", "1")
    assert shown_counts(page) == (expected := counts_by_score(settings, 0.01))
    captions = page.locator("#explorer figcaption span").all_inner_texts()
    numbers = np.array([re.findall(r"\d+", each.replace(",", "")) for each in captions], int)
    assert [f"{total:,}" for total in numbers[:, :3].sum(axis=0)] == expected[-1][:3]
    assert numbers[:, 3].tolist() == drawn_boxes(page).sum(axis=1).tolist()
    assert Path("output/score/report.html").stat().st_size < 4e6


def test_filters_and_thresholds_by_class(saved, open_report):
    world = World.draw(24, classes=3)
    settings = saved(world, a=world.detect(0, seed=1))
    thresholds = {"class0": 0.123, "class1": 0.4, "class2": 0.05}
    settings |= {"metric.score_threshold": thresholds, "report": True}
    page = open_report(ppdet_eval.score(**settings))
    expected = counts_by_score(settings, thresholds)
    assert (page.inner_text("#threshold"), shown_counts(page)) == ("by class", expected)

    page.select_option("#class", label="class1")
    assert list(map(str, drawn_boxes(page).sum(axis=0))) == expected[1][:3]
    page.select_option("#kind", "miss")
    assert drawn_boxes(page).sum(axis=0).tolist() == [0, 0, int(expected[1][2])]
    assert drawn_boxes(page)[:, 2].all()
    assert page.inner_text("#matching") == f"{len(drawn_boxes(page))} of them match"

    page.select_option("#class", "")
    page.fill("#score", "0")
    for error in ppdet_eval.score(**settings).diagnosis.errors[:-1]:
        page.select_option("#kind", error.name)
        assert drawn_boxes(page).sum(axis=0).tolist() == [0, error.count, 0]


def test_a_tiny_object_in_a_large_image_can_be_seen(open_report):
    pixels = np.full((3000, 4000, 3), 128, np.uint8)
    pixels[2000:2012, 3000:3012] = np.kron([[0, 255], [255, 0]] * 2, np.ones((3, 6)))[..., None]
    Image.fromarray(pixels).save(photo := io.BytesIO(), "JPEG", quality=95)
    for number in range(4):
        write(f"images/{number}.jpg", photo.getvalue())
        boxes = [("cat", 3000, 2000, 3012, 2012), *[("dog", 9, 9, 999, 999)] * 12]
        write(f"xmls/{number}.xml", xml(*boxes, size=(4000, 3000)))
    write_json("saved.json", [["0", [[1, 0.9, 9, 9, 999, 999]]]])
    page = open_report(score({"dataset.images": "images", "report": True}))
    patch = page.locator("image[x='2988']").first.get_attribute("href").partition(",")[2]
    patch = np.array(Image.open(io.BytesIO(base64.b64decode(patch))).convert("L"))
    assert np.abs(patch.astype(int) - pixels[1988:2024, 2988:3024, 0]).mean() < 6

    page.select_option("#class", label="cat")
    page.locator("#explorer figure svg").first.click()
    assert view_of(page)[2] >= 4000
    page.click("#next-error")
    left, top, width, height = view_of(page)
    assert (left + width / 2, top + height / 2, height) == pytest.approx((3006, 2006, 60))
    assert page.locator("#enlarged text").all_text_contents() == ["cat"]

    page.mouse.move(600, 400)
    page.mouse.down()
    page.mouse.move(500, 400)
    page.mouse.up()
    assert view_of(page)[0] > left + 5
    page.click("#zoom-out")
    assert view_of(page)[3] == pytest.approx(120)
    page.select_option("#viewer #class", label="dog")
    page.click("#whole")
    assert drawn_boxes(page, "#enlarged figure").tolist() == [[0, 0, 12]]
    page.keyboard.press("Escape")
    page.wait_for_selector("#explorer #controls")


def test_images_that_got_worse_and_whose_each_part_is(saved, open_report):
    world = World.draw(40)
    settings = saved(world, good=world.detect(1.5, seed=1), poor=world.detect(0, seed=2))
    page = open_report(ppdet_eval.score(**settings | {"compare": ["poor", "good"], "report": True}))
    assert page.locator("h2 .whose").all_inner_texts() == ["good"] + ["poor"] * 5
    errors = drawn_boxes(page, ".pair figure")[:, 1:].sum(axis=1).reshape(6, 2)
    rows = Path("output/score/tables/changes.csv").read_text("utf-8-sig").splitlines()[1:]
    changes = sorted((int(row.rpartition(",")[2]) for row in rows), reverse=True)
    assert (errors[:, 1] - errors[:, 0]).tolist() == changes[:6]
    assert len(drawn_boxes(page)) >= 24

    page.locator(".pair svg").first.press("Enter")
    page.click("#zoom-in")
    left, right = (svg.get_attribute("viewBox") for svg in page.locator("#enlarged svg").all())
    assert left == right


def test_names_stay_text_with_and_without_the_script_on_a_phone(awkward_names, open_report):
    evaluation = ppdet_eval.score(**awkward_names | {"report": True})
    phone = {"viewport": {"width": 360, "height": 700}}
    plain = open_report(evaluation, java_script_enabled=False, **phone)
    page = open_report(evaluation, **phone)
    for each in (plain, page):
        assert set(NAMES) <= set(each.locator("td").all_inner_texts())
        assert each.locator("script").count() == 2
        assert each.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 5
        assert each.locator("#explorer use").count() == len(NAMES)
        assert each.evaluate("document.documentElement.scrollWidth") == 360
    assert {f"{name} 0.90" for name in NAMES} == set(page.locator("text").all_text_contents())
    assert (plain.is_visible("#controls"), page.is_visible("#controls")) == (False, True)
    assert shown_counts(plain) == shown_counts(page)
    assert drawn_boxes(plain).tolist() == drawn_boxes(page).tolist()
    captions = [each.locator("figcaption").all_inner_texts() for each in (plain, page)]
    assert captions[0] == captions[1]


def test_no_detections_and_a_damaged_image(pets, open_report):
    write_json("saved.json", [["a.1", []], ["a.2", []]])
    write("images/a.1.jpg", Path("images/a.1.jpg").read_bytes()[:700])
    page = open_report(ppdet_eval.score(**SCORE | {"dataset.images": "images", "report": True}))
    assert drawn_boxes(page).tolist() == [[0, 0, 2], [0, 0, 1]]
    assert "reader.size" not in page.inner_text("main")  # score ran no model
