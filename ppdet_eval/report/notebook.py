"""The results as the Python API returns them, which a notebook shows as HTML.

The HTML has no scripts, suits light and dark themes, and reads none of the run's files.
"""

from typing import Any

import msgspec

from ppdet_eval.report.style import INK_ON_ANY_THEME
from ppdet_eval.results import Evaluation, Inference


class NotebookEvaluation(Evaluation, frozen=True):
    """An evaluation that shows its verdict, its curve and its tables."""

    @classmethod
    def of(cls, evaluation: Evaluation) -> "NotebookEvaluation":
        return cls(**msgspec.structs.asdict(evaluation))

    def _repr_html_(self) -> str:
        plots = {}
        if len(self.results) > 1:
            from ppdet_eval.report.figures import as_png, plot_style  # these import Matplotlib
            from ppdet_eval.report.ranking_plots import ranking_plots

            with plot_style([each.name for each in self.results], INK_ON_ANY_THEME):
                figures = ranking_plots(self)
                plots = {name: as_png(figure, transparent=True) for name, figure in figures.items()}
        return _html("evaluation.html", evaluation=self, plots=plots)


class NotebookInference(Inference):
    """An inference that shows its notes and its counts."""

    @classmethod
    def of(cls, inference: Inference) -> "NotebookInference":
        return cls(**vars(inference))

    def _repr_html_(self) -> str:
        return _html("inference.html", inference=self)


def _html(template: str, **values: Any) -> str:
    from ppdet_eval.report.page import render  # it imports Jinja

    # A kernel cannot send the odd bytes of a path that is not valid Unicode.
    return render(template, **values).encode(errors="backslashreplace").decode()
