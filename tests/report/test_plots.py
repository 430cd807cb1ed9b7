import msgspec
import pytest
from matplotlib.backends.backend_agg import RendererAgg

import ppdet_eval
from ppdet_eval.report.ranking_plots import ranking_plots
from ppdet_eval.results import Result
from tests.report.conftest import NAMES
from tests.simulation import World
from tests.support import score


@pytest.fixture
def plots_of(pets):
    def plots(*results):
        evaluation = msgspec.structs.replace(score(), results=list(results), best=results[0].name)
        return ranking_plots(evaluation)

    return plots


def result(name, mAP, **fields):
    return Result(name=name, source=name, sha256="", mAP=mAP, **fields)


def lines(axes, style="-"):
    return [line.get_xydata().tolist() for line in axes.lines if line.get_linestyle() == style]


def names(ticks):
    return [tick.get_text() for tick in ticks]


@pytest.mark.parametrize("runs", ["ab", "pp"], ids=["in two folders", "saved in one folder"])
def test_each_run_has_a_curve_on_a_true_epoch_axis(plots_of, runs):
    plots = plots_of(
        result("a_99", 0.75, run=runs[0], epoch=99),
        result("a_9", 0.25, run=runs[0], epoch=9),
        result("a_best_model", 0.75, run=runs[0], epoch=99, same_as="a_99"),
        result("b_9", 0.125, run=runs[1], epoch=9),
        result("b_19", 0.5, run=runs[1], epoch=19),
        result("b_model_final", 0.5, run=runs[1]),
        result("v1", 0.625, epoch=50, standing="baseline"),
    )
    curves, beside = plots.pop("checkpoints").axes
    assert lines(curves) == [[[9, 25], [99, 75]], [[9, 12.5], [19, 50]]]
    assert lines(curves, "--") == [[[0, 62.5], [1, 62.5]]]
    assert (names(beside.get_xticklabels()), plots) == (["b_model_final"], {})


def test_variants_are_ranked_by_name_and_plotted_against_their_time(plots_of):
    variants = [(608, 0.75, 40), (320, 0.25, 10), (512, 0.125, 30), (416, 0.5, 20)]
    plots = plots_of(
        *(
            result(f"size={size}", mAP, epoch=8, varied={"reader.size": size}, ms_per_image=ms)
            for size, mAP, ms in variants
        )
    )
    ranked = names(plots["checkpoints"].axes[0].get_yticklabels())
    assert ranked == ["size=608", "size=416", "size=320", "size=512"]
    assert lines(plots["speed"].axes[0]) == [[[10, 25], [20, 50], [40, 75]]]


def test_names_stay_text_in_plots(awkward_names, monkeypatch):
    drawn, draw_text = set(), RendererAgg.draw_text

    def spy(self, gc, x, y, text, font, angle, ismath=False, mtext=None):
        drawn.add((text, ismath))
        draw_text(self, gc, x, y, text, font, angle, ismath, mtext)

    monkeypatch.setattr(RendererAgg, "draw_text", spy)
    ppdet_eval.score(**awkward_names | {"report": True})
    assert {(text, False) for name in NAMES for text in (name, f"{name} (50.00)")} <= drawn


def test_many_checkpoints_and_classes(saved):
    world = World.draw(12, 30)
    sets = {f"run{k % 12}_epoch_{k}": world.detect(k / 20, seed=k) for k in range(45)}
    files = ppdet_eval.score(**saved(world, **sets) | {"report": True}).files
    plots = {"precision_recall", "f1", "confusion", "errors", "checkpoints"}
    assert {name for name in files if "plots" in name} == {f"plots/{name}.png" for name in plots}


def test_results_without_an_map_or_dropped_early(plots_of):
    assert not lines(plots_of(result("a", None), result("b", None))["checkpoints"].axes[0])
    dropped = result("3", None, epoch=3, standing="dropped", dropped_after=24)
    (axes,) = plots_of(result("9", 0.5, epoch=9), dropped)["checkpoints"].axes
    assert [line.get_xdata().tolist() for line in axes.lines if line.get_marker() == "x"] == [[3]]
