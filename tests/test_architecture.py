import ast
import re

import pytest

from ppdet_eval.engines.runtime import code_digest
from tests.support import ROOT, SCORE, execute, options, python, write

LAYERS = [
    {"__init__", "__main__"},
    {"cli"},
    {"pipeline"},
    {"report", "output_folder"},
    {"results"},
    {"analysis"},
    {"inference", "metrics"},
    {"detectors"},
    {"engines", "data"},
    {"boxes", "config"},
    {"paths", "workers", "machine"},
    {"files"},
    {"arrays", "errors", "limits", "progress"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package, *rest = f"{getattr(node, 'module', alias.name)}.{alias.name}".split(".")
                assert package not in ("benchmarks", "sample", "tests")
                if package == "ppdet_eval" and rest[0] != "__version__":
                    yield rest[0]


def test_imports_point_down():
    package = ROOT / "ppdet_eval"
    upward = [
        f"{path} imports {part}"
        for path in package.rglob("*.py")
        for home in [path.relative_to(package).parts[0].removesuffix(".py")]
        for part in imported_parts(path)
        if part != home and DEPTH[part] <= DEPTH[home]
    ]
    assert upward == []


@pytest.mark.parametrize("command", ["score", "check"])
def test_no_model_or_plotting_library_is_imported(pets, command):
    code = (
        "from ppdet_eval.cli.main import main\n"
        "assert main(sys.argv[1:]) == 0\n"
        "print({'paddle', 'ncnn', 'matplotlib', 'cv2'} & set(sys.modules))"
    )
    assert execute(python(code, command, *options(SCORE))).out.endswith("set()\n")


def test_only_detectors_and_engines_know_of_networks():
    package = ROOT / "ppdet_eval"
    knowing = {"detectors", "engines", "config"}
    leaks = [
        f"{path}: {found[0]}"
        for path in package.rglob("*.py")
        if path.relative_to(package).parts[0] not in knowing
        # The other anchors are a caption's, in Pillow and Matplotlib.
        for found in re.finditer(
            r"(?i)\banchors?\b(?![=\"])|\bheads?\b(?!>)|darknet|ncnn", path.read_text()
        )
    ]
    assert leaks == []


def test_no_test_patches_a_private_name():
    patch = re.compile(r"""(setattr|delattr|patch\S*)\([^)]*["'.]_[a-zA-Z]""")
    assert [path for path in (ROOT / "tests").rglob("*.py") if patch.search(path.read_text())] == []


def test_code_in_any_subfolder_is_part_of_the_stores_key(tmp_path):
    for version in "ab":
        write(f"{version}/deep/er/code.py", version)
    assert code_digest(tmp_path / "a") != code_digest(tmp_path / "b")
