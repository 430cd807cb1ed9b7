"""The errors that users are meant to read. Anything else is a bug."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MOST_LISTED = 20


class EvalError(Exception):
    """The run failed for a reason outside its input, such as a full disk or a dead worker."""


class InputError(EvalError, ValueError):
    """A file or a setting is wrong. The message names it, the cause and the mend."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows. Our own frames would only bury the message."""
        return f"InputError: {self}".splitlines()


class CheckpointError(InputError):
    """One checkpoint cannot be tested. A sweep goes on with the others."""


class GateFailed(Exception):
    """All results are written, and the console has said why."""


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Puts `path` in front of the message of any `InputError` in this block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@contextmanager
def fault_of(path: object) -> Iterator[None]:
    """Bad input in this block is the fault of the model at `path`, and need not stop a sweep."""
    try:
        yield
    except InputError as error:
        names_it = str(error).startswith((f"{path}: ", f"{path}{os.sep}"))
        raise CheckpointError(str(error) if names_it else f"{path}: {error}") from None


class Problems:
    """Gathers input errors, so that one run reports every offender."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, message: str) -> None:
        self.messages.append(message)

    @contextmanager
    def catching(self) -> Iterator[None]:
        try:
            yield
        except ManyProblems as error:
            self.messages += error.messages
        except InputError as error:
            self.add(str(error))

    def raise_if_any(self) -> None:
        if self.messages:
            raise ManyProblems(self.messages)


class ManyProblems(InputError):
    def __init__(self, messages: Iterable[str]) -> None:
        self.messages = list(dict.fromkeys(messages))
        super().__init__(self.messages)

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> list[str]:
        if len(self.messages) == 1:
            return self.messages
        lines = [f"- {message}" for message in self.messages[:MOST_LISTED]]
        if len(self.messages) > MOST_LISTED:
            lines.append(f"- and {len(self.messages) - MOST_LISTED:,} more")
        return [f"{len(self.messages):,} problems:", *lines]


def paddle_reason(error: BaseException) -> str:
    """The one line of an error that says what went wrong, without Paddle's call stacks."""
    text = str(error)
    causes = re.findall(r"^\s*((?:\(\w+\)|\w+Error:) .+)", text, re.MULTILINE)
    line = causes[-1] if causes else f"{type(error).__name__}: {text.strip()}".splitlines()[0]
    return re.sub(r"\s*\(at .*", "", line)[:300].rstrip(". :")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """' Did you mean ...?' with the nearest of `known`, or '' when none is near."""
    spellings = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(word.casefold(), spellings, n=1, cutoff=0.6)
    hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
    return list_hint(word) or hint


def list_hint(word: str) -> str:
    return f" Several go in brackets: [{word}]." if "," in word else ""


def some_of(names: Iterable[str], count: int = 3) -> str:
    """The first few names, then a count of the rest."""
    names = list(names)
    rest = f" and {len(names) - count} more" if len(names) > count else ""
    return ", ".join(names[:count]) + rest


def count_of(number: int, noun: str) -> str:
    """'1 box', '2 boxes'."""
    ending = "" if number == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}{ending}"
