"""Past each limit, the refusal comes within 4 GB and 10 s of processor time."""

import os
import pickle
import resource
import struct
import zlib
from pathlib import Path

import pytest

from ppdet_eval import limits
from tests.support import SCORE, TEST, execute, tool, write

pytestmark = pytest.mark.usefixtures("run")
XML, CONFIG = "xmls/a.1.xml", "my.yml"
LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(12))


def capped(command, *flags):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    settings = SCORE if command == "score" else TEST | {"weights": "run/epoch_1"}
    outcome = execute([*tool(command, settings), *flags], preexec_fn=cap)
    assert outcome.status == 2
    return outcome.err


def png_of(side):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT") + chunk(b"IEND")


CASES = {
    "pixels": ("test", "images/a.1.jpg", png_of(13_000), "past the limit"),
    "far more pixels": ("test", "images/a.1.jpg", png_of(2**30), "past the limit"),
    "nested xml": ("score", XML, "<a>" * 10**6 + "</a>" * 10**6, "nests past the limit"),
    "xml laughs": (
        "score",
        XML,
        f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]><a>&e12;</a>',
        "never expanded",
    ),
    "outside entity": (
        "score",
        XML,
        '<!DOCTYPE a [<!ENTITY e SYSTEM "saved.json">]><a>&e;</a>',
        "never expanded",
    ),
    "nested json": ("score", "saved.json", '[["a.1", ' + "[" * 10**6, "saved.json"),
    "yaml aliases": ("score", CONFIG, ALIASES, "aliases expanded"),
    "yaml loop": ("score", CONFIG, "model: {args: &a {a: *a}}", "aliases expanded"),
    "nested yaml": ("score", CONFIG, "a: " + "[" * 10**5, "nests past the limit"),
    "base cycle": ("score", CONFIG, "_BASE_: ./my.yml", "inherits from itself"),
    "many bases": ("score", CONFIG, f"_BASE_: [{'empty.yml,' * 99}]", "past the limit"),
    "pickle objects": (
        "test",
        "run/epoch_1.pdparams",
        pickle.dumps([0] * 10**6, 4),
        "far more objects",
    ),
    "pickle memo": (
        "test",
        "run/epoch_1.pdparams",
        b"\x80\x04}r\xff\xff\xff\x7f.",
        "far more objects",
    ),
    "pickle length": ("test", "run/epoch_1.pdparams", b"\x80\x04\x8e" + b"\x7f" * 8, "truncated"),
}


@pytest.mark.parametrize("case", CASES)
def test_content(case):
    command, path, content, message = CASES[case]
    write("empty.yml", ""), write(CONFIG, ""), write(path, content)
    assert message in capped(command, "-c", CONFIG)


@pytest.mark.parametrize(
    ("command", "path", "limit"),
    [
        ("score", XML, limits.XML_BYTES),
        ("score", "saved.json", limits.JSON_BYTES),
        ("score", CONFIG, limits.CONFIG_BYTES),
        ("score", "list.txt", limits.LIST_BYTES),
        ("test", "images/a.1.jpg", limits.IMAGE_BYTES),
        ("test", "run/epoch_1.pdparams", limits.CHECKPOINT_BYTES),
    ],
)
def test_file_size(command, path, limit):
    write(CONFIG, "dataset: {list: list.txt}"), write("list.txt", "a.1")
    os.truncate(path, limit + 1)
    assert "past the limit" in capped(command, "-c", CONFIG)
    Path(path).unlink()


def test_counts():
    write("classes.txt", "\n".join(map(str, range(limits.CLASSES + 1))))
    assert "past the limit" in capped("score", "classes=classes.txt")
    assert "<= 4096" in capped("test", "reader.size=[4128, 4128]")
