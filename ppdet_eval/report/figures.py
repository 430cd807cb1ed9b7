"""Matplotlib's style for all the plots, and making and saving a figure."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure

from ppdet_eval.report.style import INK, fonts_for

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # $x$ is a name
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#80808066",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#808080",
    "grid.alpha": 0.15,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}


@contextmanager
def plot_style(names: Iterable[str], ink: str = INK) -> Iterator[None]:
    """Make and save figures inside this. `names` are the users' words that they will show."""
    fonts, _ = fonts_for(names)
    for path in fonts[1:]:
        font_manager.fontManager.addfont(path)
    families = [font_manager.get_font(path).family_name for path in fonts]
    style: dict[Any, Any] = _STYLE | {"font.family": families}
    style |= dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), ink)
    with mpl.rc_context(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a note already names the letters that no font has
        mpl.rcdefaults()  # whatever style the user has set for plots of their own
        mpl.rcParams.update(style)
        yield


def new_figure(width: float, height: float, fits_its_text: bool = True) -> Figure:
    """The size is in inches. Fitting the margins to the text doubles the time to draw it."""
    return Figure((width, height), dpi=150, layout="constrained" if fits_its_text else None)


def as_png(figure: Figure, transparent: bool = False) -> bytes:
    data = io.BytesIO()
    figure.savefig(data, format="png", transparent=transparent, metadata={"Software": None})
    return data.getvalue()
