"""Results on stdout; notes, errors and progress on stderr.

Users' text is never read as markup. Rich, which is slow to load, only adds a terminal's colours.
"""

import sys
import time
from typing import TYPE_CHECKING, Any

from ppdet_eval.analysis.inventory import Inventory
from ppdet_eval.errors import MOST_LISTED, EvalError, ManyProblems, count_of, some_of
from ppdet_eval.progress import Progress
from ppdet_eval.report import tables, text
from ppdet_eval.results import Evaluation, Inference, as_json

if TYPE_CHECKING:
    from tqdm import tqdm

_GAP = "  "
_SECONDS_BETWEEN_LOG_LINES = 20
_SECONDS_BEFORE_SHOWING = 1.0


def say(message: str, style: str = "") -> None:
    _print_line(message, style, stderr=True)


def show_error(error: EvalError) -> None:
    first, *rest = error.lines() if isinstance(error, ManyProblems) else [str(error)]
    say(f"Error: {first}", "bold red")
    for line in rest:
        say(line)


def show_evaluation(evaluation: Evaluation, wants_json: bool, indent: int | None = 1) -> None:
    """What matters most comes last, where a terminal and the tail of a log both show it."""
    if not wants_json:
        for table in tables.brief_tables(evaluation):
            _print_table(table)
    _notes(evaluation.notes)
    for advice in text.advice_lines(evaluation):
        say(advice, "bold yellow")
    say(text.written_line(evaluation), "dim")
    if gate := evaluation.gate:
        _print_line(gate.reason, "bold green" if gate.passed else "bold red", stderr=wants_json)
    if wants_json:
        return _print_json(evaluation, indent)
    _print_line(text.protocol_line(evaluation))
    _print_line(evaluation.verdict)
    return _print_line(text.headline(evaluation), "bold")


def show_inference(inference: Inference, wants_json: bool) -> None:
    _notes(inference.notes)
    if wants_json:
        return _print_json(inference.summary())
    _print_table(tables.inference_table(inference))
    return _print_line(text.inference_line(inference))


def show_inventory(inventory: Inventory, wants_json: bool) -> None:
    _notes(inventory.notes)
    if wants_json:
        return _print_json(inventory)
    _print_table(tables.inventory_table(inventory))
    _print_line(
        f"{count_of(inventory.images, 'image')}, {count_of(inventory.boxes, 'box')}, "
        f"at most {inventory.most_boxes_in_an_image:,} in one image."
    )
    findings = {
        "Background images": inventory.background_images,
        "Duplicate images": [" = ".join(names) for names in inventory.duplicate_images],
        "Duplicate boxes": [
            f"{box.image} ({' / '.join(box.classes)})" for box in inventory.duplicate_boxes
        ],
    }
    for title, found in findings.items():
        names = f" ({some_of(found, MOST_LISTED)})" if found else ""
        _print_line(f"{title}: {len(found):,}{names}")
    mended = inventory.mended_boxes
    _print_line(f"Mended boxes: {len(mended):,}")
    for box in mended[:MOST_LISTED]:
        numbers = ", ".join(f"{number:g}" for number in box.box)
        _print_line(f"- {box.file}: {box.class_name} [{numbers}] in {box.image}, {box.fault}")
    if len(mended) > MOST_LISTED:
        _print_line(f"- and {len(mended) - MOST_LISTED:,} more, which --json lists")
    _print_line(f"Boxes without width or height: {inventory.empty_boxes:,}")
    return _print_line(f"{count_of(len(inventory.problems), 'problem')} found.", "bold")


def _notes(notes: list[str]) -> None:
    for note in notes:
        say(f"Note: {note}", "yellow")


def _print_json(value: object, indent: int | None = 1) -> None:
    sys.stdout.buffer.write(as_json(value, indent))  # UTF-8, whatever the locale
    sys.stdout.buffer.flush()


def _print_line(line: str, style: str = "", stderr: bool = False) -> None:
    """`style` is in Rich's words, such as 'bold red'. A line is never wrapped or cut short."""
    stream = sys.stderr if stderr else sys.stdout
    if style and stream.isatty():
        from rich.console import Console
        from rich.text import Text

        Console(file=stream).print(Text(text.printable(line), style), soft_wrap=True)
    else:
        print(
            text.printable(line), file=stream, flush=True
        )  # so that a log keeps both streams in order


def _print_table(table: tables.Table) -> None:
    cells = [list(map(text.printable, row)) for row in (table.headings, *table.rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(place: int, cell: str) -> str:
        padding = " " * (widths[place] - _width(cell))
        return cell + padding if place in table.word_columns else padding + cell

    heading, *rows = (_GAP.join(map(padded, range(len(row)), row)).rstrip() for row in cells)
    dash = "─" if (sys.stdout.encoding or "").lower().startswith("utf") else "-"
    _print_line(table.title, "bold")
    _print_line(heading)
    _print_line(dash * max(map(_width, [heading, *rows])), "dim")
    for place, row in enumerate(rows):
        _print_line(row, "bold green" if place == table.marked else "")
    for footnote in table.footnotes:
        _print_line(footnote, "dim")
    _print_line("")


def _width(cell: str) -> int:
    """In a terminal's columns, of which a Chinese character takes two."""
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)


class ProgressBar(Progress):
    """A bar in a terminal, and an occasional line in a log.

    A task on anything but images shows nothing for a second, so a quick run loads no tqdm.
    """

    def __init__(self) -> None:
        self._bar: tqdm[object] | None = None
        self._waiting: dict[str, Any] | None = None  # tqdm's arguments, until there is a bar
        self._started = 0.0

    def begin(self, task: str, total: int, unit: str = "image") -> None:
        self.close()
        if total > 1:
            self._waiting = {"desc": task, "total": total, "unit": f" {unit}s", "initial": 0}
            self._started = time.monotonic()
            if unit == "image":  # the first may be long in coming, while a model loads
                self._show()

    def advance(self, steps: int = 1) -> None:
        if self._bar is not None:
            self._bar.update(steps)
        elif self._waiting:
            self._waiting["initial"] += steps
            if time.monotonic() - self._started > _SECONDS_BEFORE_SHOWING:
                self._show()

    def say(self, message: str) -> None:
        if self._bar is not None:
            self._bar.clear()
        say(message)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = self._waiting = None

    def _show(self) -> None:
        from tqdm import tqdm

        in_a_log = {"mininterval": _SECONDS_BETWEEN_LOG_LINES, "maxinterval": float("inf")}
        in_a_terminal = {"leave": False, "dynamic_ncols": True}
        style: dict[str, Any] = in_a_terminal if sys.stderr.isatty() else in_a_log
        self._bar = tqdm(smoothing=0.05, **(self._waiting or {}), **style)
