"""Typed JSON decoding, with errors that say where the file goes wrong."""

import re
from collections.abc import Iterator
from typing import TypeVar

import msgspec
import numpy as np

from ppdet_eval import limits
from ppdet_eval.errors import InputError
from ppdet_eval.files import decode, read_bytes, read_large

T = TypeVar("T")

_CHUNK_BYTES = 1 << 18  # small enough to stay in the processor's cache


def read_json_bytes(path: str) -> bytes:
    return as_utf8(read_bytes(path, limits.JSON_BYTES))


def read_large_json(path: str) -> memoryview:
    """As `read_json_bytes`, for a file that may have many megabytes."""
    data = read_large(path, limits.JSON_BYTES)
    is_ascii = np.frombuffer(data, np.uint8).max(initial=0) < 128
    return data if is_ascii else memoryview(as_utf8(bytes(data)))


def as_utf8(data: bytes) -> bytes:
    """A file's bytes in UTF-8, whatever encoding it was saved in."""
    return data if data.isascii() else decode(data).encode(errors="replace")


def parse_json(
    data: bytes | memoryview | msgspec.Raw, schema: type[T], where: str, expected: str
) -> T:
    """`where` names the file in errors, and `expected` says what it should hold."""
    try:
        return msgspec.json.decode(data, type=schema, strict=False)
    except msgspec.ValidationError as error:
        cause = str(error).replace("`", "")
        raise InputError(f"{where}: {cause}. It should be {expected}.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        near = ""
        if position := re.search(r"\(byte (\d+)\)", str(error)):
            at = int(position[1])
            near = bytes(memoryview(data)[max(at - 20, 0) : at + 20]).decode(errors="replace")
        if re.search("NaN|Infinity", near):
            raise InputError(f"{where}: a number is not finite, near {near!r}. Mend it.") from None
        raise InputError(
            f"{where}: the JSON is malformed or truncated ({error}{near and f', near {near!r}'}). "
            "Write it again."
        ) from None


def list_chunks(data: memoryview, between_items: re.Pattern[bytes]) -> Iterator[bytes]:
    """Cuts a long JSON list into short ones.

    The pattern's first group is the comma to cut at. A cut in the wrong place, as within a string,
    leaves a chunk that does not parse.
    """
    opening, start = b"", 0
    while cut := between_items.search(data, start + _CHUNK_BYTES):
        yield b"".join([opening, data[start : cut.start(1)], b"]"])
        opening, start = b"[", cut.end(1)
    yield b"".join([opening, data[start:]])
