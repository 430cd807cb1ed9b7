"""Finds installed fonts for names in any script."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

DEFAULT_FONT = str(font_manager.findfont("DejaVu Sans"))  # it ships with Matplotlib


def fonts_for(names: Iterable[str]) -> tuple[list[str], str]:
    """Font files that together cover `names`, the default first; and the letters that none has."""
    letters = frozenset(letter for name in names for letter in name if letter.isprintable())
    return _covering(letters)


def missing_font_note(letters: str) -> str:
    return (
        f"No installed font has {letters[:10]}, so plots and pictures show boxes in their place. "
        "Install one, such as Noto Sans CJK."
    )


@cache
def _covering(letters: frozenset[str]) -> tuple[list[str], str]:
    fonts, missing = [DEFAULT_FONT], _missing_from(DEFAULT_FONT, letters)
    for path in sorted(font_manager.findSystemFonts(), key=_plainness) if missing else ():
        with suppress(OSError, RuntimeError):  # a font that FreeType cannot use
            if missing and (fewer := _missing_from(path, missing)) != missing:
                fonts, missing = [*fonts, path], fewer
    return fonts, "".join(sorted(missing))


def _missing_from(path: str, letters: frozenset[str]) -> frozenset[str]:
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
