"""Typed JSON decoding, with errors that say where the file goes wrong."""

import re
from typing import TypeVar

import msgspec

from ppdet_eval import limits
from ppdet_eval.errors import InputError
from ppdet_eval.files import read_text

T = TypeVar("T")


def read_json_bytes(path: str) -> bytes:
    """As UTF-8, however the file was saved."""
    return read_text(path, limits.JSON_BYTES).encode(errors="replace")


def parse_json(source: bytes | msgspec.Raw, layout: type[T], where: str, expected: str) -> T:
    try:
        return msgspec.json.decode(source, type=layout, strict=False)
    except msgspec.ValidationError as error:
        cause = str(error).replace("`", "")
        raise InputError(f"{where}: {cause}. It should be {expected}.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        near = ""
        if position := re.search(r"\(byte (\d+)\)", str(error)):
            at = int(position[1])
            near = bytes(memoryview(source)[max(at - 20, 0) : at + 20]).decode(errors="replace")
        if re.search("NaN|Infinity", near):
            raise InputError(f"{where}: a number is not finite, near {near!r}. Mend it.") from None
        raise InputError(
            f"{where}: the JSON is malformed or truncated ({error}{near and f', near {near!r}'}). "
            "Write it again."
        ) from None
