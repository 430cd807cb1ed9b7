import json
import os
import re
import sys
from pathlib import Path

import pytest

from ppdet_eval.config.schema import KEYS
from tests.support import ROOT, execute

READMES = [ROOT / "README.md", ROOT / "README.zh-CN.md"]
PAGES = [*READMES, *sorted((ROOT / "docs").glob("*.md"))]
MAIN = "python tools/test.py -c configs/yolov3_insects.yml"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def uses_the_sample(line):
    is_the_users = re.search(r"my\.yml|=[A-Z]{4}|install\.py", line)
    return line.startswith("python tools/") and not is_the_users


def test_every_example_that_uses_the_sample_runs():
    for folder in ("tools", "configs", "sample", "ppdet_eval"):
        Path(folder).symlink_to(ROOT / folder)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    first = execute(["sh", "-c", MAIN], path)
    assert "synthetic" in first.err
    for readme in READMES:
        assert MAIN in blocks(readme, "sh")[0]
        assert first.out.splitlines()[-3:] == blocks(readme, "text")[0].splitlines()[-3:]

    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    examples = [["sh", "-c", line] for line in dict.fromkeys(lines) if uses_the_sample(line)]
    examples += [[sys.executable, "-c", code] for page in PAGES for code in blocks(page, "python")]
    assert len(examples) >= 14
    for example in examples:
        outcome = execute(example, path)
        assert outcome.status == 0, (example, outcome.err)


def test_both_readmes_give_the_same_commands():
    english, chinese = (blocks(readme, "sh") for readme in READMES)
    assert english == chinese


def test_no_page_advises_a_variable_that_the_store_would_pass_over():
    assert [page.name for page in PAGES if "OPENCV_IPP" in page.read_text("utf-8")] == []


def test_every_key_is_documented_with_its_default():
    page = (ROOT / "docs/configuration.md").read_text("utf-8")
    for key in KEYS.values():
        default = key.default if isinstance(key.default, str) else json.dumps(key.default)
        assert f"| `{key.name}` | `{default}` | {key.description} |" in page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = (page.parent / file).read_text("utf-8", "replace")
        headings = re.findall(r"^#+ (.*)", target.lower(), re.M)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings)]
