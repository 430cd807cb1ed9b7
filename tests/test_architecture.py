import ast
import re

import pytest

from ppdet_eval.engines.runtime import code_digest
from tests.support import ROOT, SCORE, execute, options, python, write

LAYERS = [
    {"__main__"},
    {"cli"},
    {"__init__"},
    {"pipeline"},
    {"report", "output_folder"},
    {"results"},
    {"analysis"},
    {"prediction", "metrics"},
    {"models"},
    {"detectors"},
    {"engines", "data"},
    {"graph"},
    {"agreement", "boxes", "config"},
    {"paths", "workers", "machine"},
    {"files"},
    {"arrays", "errors", "limits", "progress", "version"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in (ROOT / "ppdet_eval").rglob("*.py")}


def part_of(module):
    return f"{module}.__init__".split(".")[1]


def imports_of(module):
    """Ours that it imports anywhere, even in a function or under TYPE_CHECKING."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                names.add(submodule if submodule in MODULES else node.module)
    assert not {name.partition(".")[0] for name in names} & {"benchmarks", "sample", "tests"}
    return names & MODULES.keys()


def circles_in(imports):
    """Each largest group of modules that all lead to one another."""

    def reached_from(start):
        reached, waiting = set(), [start]
        while waiting:
            new = imports[waiting.pop()] - reached
            reached |= new
            waiting += new
        return reached

    reach = {module: reached_from(module) for module in imports}
    groups = {
        frozenset(each for each in reach[module] if module in reach[each]) for module in reach
    }
    return sorted(sorted(group) for group in groups if group)


def test_imports_point_down():
    upward = [
        f"{module} imports {other}"
        for module in MODULES
        for other in imports_of(module)
        if part_of(other) != part_of(module) and DEPTH[part_of(other)] <= DEPTH[part_of(module)]
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_circle():
    assert circles_in({module: imports_of(module) for module in MODULES}) == []


def test_a_circle_of_any_length_is_found():
    imports = {"a": {"b"}, "b": {"c"}, "c": {"a", "d"}, "d": set(), "e": {"a", "e"}}
    assert circles_in(imports) == [["a", "b", "c"], ["e"]]


@pytest.mark.parametrize("command", ["score", "check"])
def test_no_model_or_plotting_library_is_imported(pets, command):
    code = (
        "from ppdet_eval.cli.main import main\n"
        "assert main(sys.argv[1:]) == 0\n"
        "print({'paddle', 'ncnn', 'matplotlib', 'cv2'} & set(sys.modules))"
    )
    assert execute(python(code, command, *options(SCORE))).out.endswith("set()\n")


def test_only_the_packages_of_models_know_of_networks():
    package = ROOT / "ppdet_eval"
    knowing = {"models", "detectors", "engines", "graph", "config"}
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
