"""How results show themselves in a notebook: HTML without scripts, for light and dark themes."""

from typing import TYPE_CHECKING

from ppdet_eval.report.page import render
from ppdet_eval.report.style import INK_ON_ANY_THEME
from ppdet_eval.results import Evaluation

if TYPE_CHECKING:
    from ppdet_eval.results import Inference


def evaluation_html(evaluation: Evaluation) -> str:
    """The verdict, the tables and the curve. It reads none of the run's files."""
    plots = {}
    if len(evaluation.results) > 1:
        from ppdet_eval.report.figures import as_png, plot_style  # these import Matplotlib
        from ppdet_eval.report.ranking_plots import ranking_plots

        with plot_style([each.name for each in evaluation.results], INK_ON_ANY_THEME):
            figures = ranking_plots(evaluation)
            plots = {name: as_png(figure, transparent=True) for name, figure in figures.items()}
    return _sendable(render("evaluation.html", evaluation=evaluation, plots=plots))


def inference_html(inference: "Inference") -> str:
    return _sendable(render("inference.html", inference=inference))


def _sendable(html: str) -> str:
    """A kernel cannot send the odd bytes of a path that is not valid Unicode."""
    return html.encode(errors="backslashreplace").decode()
