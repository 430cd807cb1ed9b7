"""The colours and fonts of the plots, the pictures and the page.

The colours survive colour blindness. Matplotlib is loaded only when a font is looked for.
"""

from collections.abc import Iterable
from contextlib import suppress

INK, MUTED, FAINT = "#1c2530", "#66717e", "#c9d0d8"
INK_ON_ANY_THEME = "#7c8691"  # about as clear on black as on white
HIT, FALSE_ALARM, MISS = "#009e73", "#e0451f", "#0072e0"
BEST, TIED = "#00795a", "#3f86c6"
CLASS_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b8860b"),
    *("#56b4e9", "#7b3294", "#8c564b", "#6b8e23", "#e7298a"),
)


def fonts_for(names: Iterable[str]) -> tuple[list[str], str]:
    """Font files that together cover `names`, the default first; and the letters that none has."""
    from matplotlib import font_manager

    letters = frozenset(letter for name in names for letter in name if letter.isprintable())
    default = str(font_manager.findfont("DejaVu Sans"))  # it ships with Matplotlib
    fonts, missing = [default], _missing_from(default, letters)
    for path in sorted(font_manager.findSystemFonts(), key=_plainness) if missing else ():
        with suppress(OSError, RuntimeError):  # a font that FreeType cannot use
            if missing and (fewer := _missing_from(path, missing)) != missing:
                fonts, missing = [*fonts, path], fewer
    return fonts, "".join(sorted(missing))


def notes_on_fonts(names: Iterable[str]) -> list[str]:
    """For the names that plots and pictures will show."""
    unusual = [name for name in names if not name.isascii()]
    if not unusual or not (missing := fonts_for(unusual)[1]):
        return []
    return [
        f"No installed font has {missing[:10]}, so plots and pictures show boxes in their place. "
        "Install one, such as Noto Sans CJK."
    ]


def _missing_from(path: str, letters: frozenset[str]) -> frozenset[str]:
    from matplotlib.ft2font import FT2Font

    font = FT2Font(path)
    return frozenset(
        each for each in letters if not (font.scalable and font.get_char_index(ord(each)))
    )


def _plainness(path: str) -> tuple[bool, bool, bool, str]:
    name = path.lower()
    return (
        "lastresort" in name,
        any(s in name for s in ("bold", "italic")),
        "sans" not in name,
        name,
    )
