"""YAML text and the files that it inherits from, as plain values. Nothing in them can run."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ppdet_eval import limits
from ppdet_eval.config.schema import BASE, SECTIONS, describe_section, is_text
from ppdet_eval.config.values import from_home
from ppdet_eval.errors import InputError
from ppdet_eval.files import AnyPath, read_text

_TAG = "tag:yaml.org,2002:"
_NULL, _MERGE = f"{_TAG}null", f"{_TAG}merge"
_LISTS_OF_NAMES = (BASE, "label_list", "names")  # in which `no` and `007` are not False and 7


class _Loader(yaml.SafeLoader):
    """Reads `1e-2` as a number, as YAML 1.2 does."""


_Loader.add_implicit_resolver(
    f"{_TAG}float",
    re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]+$"),
    list("-+0123456789."),
)


class _DocumentLoader(_Loader):
    """Reads other tools' files. A tag builds no object: `!Name {a: 1}` is `{name: Name, a: 1}`."""

    def construct_tagged(self, name: str, node: yaml.Node) -> dict[Any, Any]:
        if isinstance(node, yaml.SequenceNode):
            return Tagged(name=name, arguments=self.construct_sequence(node, deep=True))
        fields = self.construct_mapping(node, True) if isinstance(node, yaml.MappingNode) else {}
        return Tagged({"name": name} | fields)


class Tagged(dict[Any, Any]):
    """A mapping that was written with a tag."""


_DocumentLoader.add_multi_constructor("!", _DocumentLoader.construct_tagged)
_DocumentLoader.add_multi_constructor(f"{_TAG}python/", _DocumentLoader.construct_tagged)
_DocumentLoader.add_constructor(f"{_TAG}python/tuple", _Loader.yaml_constructors[f"{_TAG}seq"])
_DocumentLoader.add_constructor(f"{_TAG}timestamp", _Loader.yaml_constructors[f"{_TAG}str"])


class ConfigFile(NamedTuple):
    path: Path
    values: dict[str, Any]  # its own, without _BASE_
    bases: "list[ConfigFile]"  # a later one beats an earlier one


def parse_settings(text: str, origin: str, key: str = "") -> dict[str, Any]:
    """Our settings by dotted key. `text` is a whole file, or else the value of `key`."""
    with _naming_errors(origin, with_line=not key):
        loader = _Loader(text)
        root = _root_node(loader, text)
        if key in SECTIONS and isinstance(root, yaml.ScalarNode) and root.value:
            return {key: root.value}  # PaddleDetection's metric=VOC, or a mistake to be named
        return dict(_flatten(loader, root, key))


@lru_cache(limits.CONFIG_FILES)
def parse_document(text: str, origin: str) -> dict[str, Any]:
    """Another tool's file, as nested plain values. Callers share them, and must not change them."""
    with _naming_errors(origin):
        loader = _DocumentLoader(text)
        root = _root_node(loader, text)
        document = loader.construct_document(root) or {}
        if not isinstance(document, dict):
            raise InputError("a config must hold 'key: value' lines, with the space.")
        entries = root.value if document else []
        names = {
            key.value: _as_typed(node) for key, node in entries if key.value in _LISTS_OF_NAMES
        }
        return {str(key): value for key, value in document.items()} | names


def read_yaml(path: AnyPath) -> dict[str, Any]:
    return parse_document(read_text(path, limits.CONFIG_BYTES), str(path))


def read_with_bases(path: Path, parse: Callable[[str, str], dict[str, Any]]) -> ConfigFile:
    """`parse` takes a file's text and its name."""
    file_count = 0

    def read(file: Path, heirs: list[str]) -> ConfigFile:
        nonlocal file_count
        file_count += 1
        if file_count > limits.CONFIG_FILES:
            raise InputError(f"{path}: {BASE} is past the limit of {limits.CONFIG_FILES} files.")
        values = dict(parse(read_text(file, limits.CONFIG_BYTES), str(file)))
        if os.path.realpath(file) in heirs:
            raise InputError(f"{file} inherits from itself through {BASE}. Break the cycle.")
        lineage = [*heirs, os.path.realpath(file)]
        bases = [read(base, lineage) for base in _base_paths(file, values.pop(BASE, None))]
        return ConfigFile(file, values, bases)

    return read(path, [])


def lineage_of(file: ConfigFile) -> list[Path]:
    """Its path, and then those of the files that it inherits from."""
    return [file.path, *(path for base in file.bases for path in lineage_of(base))]


def _root_node(loader: _Loader, text: str) -> yaml.Node:
    _check_depth(text)
    root = loader.get_single_node() or yaml.ScalarNode(_NULL, "")
    _check_size(root)
    return root


@contextmanager
def _naming_errors(origin: str, with_line: bool = True) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark and with_line else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{origin}{line}: this is not valid YAML ({cause}).") from None
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:
        # PyYAML lets built-in errors out for values that do not fit their tag.
        cause = str(error).partition("\n")[0]
        raise InputError(f"{origin}: this is not valid YAML ({cause}).") from None


def _check_depth(text: str) -> None:
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.CONFIG_DEPTH:
            raise InputError(f"it nests past the limit of {limits.CONFIG_DEPTH} levels.")


def _check_size(root: yaml.Node) -> None:
    waiting, count = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        if isinstance(node, yaml.CollectionNode):
            is_mapping = isinstance(node, yaml.MappingNode)
            children = [part for pair in node.value for part in pair] if is_mapping else node.value
            waiting += [(child, depth + 1) for child in children]
            count += len(children)
        if count > limits.CONFIG_VALUES or depth > limits.CONFIG_DEPTH:
            raise InputError(
                f"with its aliases expanded it is past the limit of {limits.CONFIG_VALUES:,} "
                f"values or {limits.CONFIG_DEPTH} levels."
            )


def _flatten(loader: _Loader, node: yaml.Node, key: str) -> Iterator[tuple[str, Any]]:
    if key and key not in SECTIONS:
        yield key, _as_typed(node) if is_text(key) else loader.construct_object(node, deep=True)
    elif isinstance(node, yaml.MappingNode):
        _refuse_repeated_keys(node)
        loader.flatten_mapping(node)
        for name, value in node.value:
            yield from _flatten(loader, value, f"{key}.{name.value}" if key else name.value)
    elif node.tag != _NULL:
        what = f"{describe_section(key)} In a file it" if key else "a config"
        raise InputError(f"{what} must hold 'key: value' lines, with the space.")


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for name, _ in node.value:
        line = name.start_mark.line + 1
        if not isinstance(name, yaml.ScalarNode):
            raise InputError(f"line {line} has a key that is not a name.")
        if name.value in seen and name.tag != _MERGE:
            raise InputError(f"line {line} sets {name.value} a second time. Keep one.")
        seen.add(name.value)


def _as_typed(node: yaml.Node) -> object:
    if isinstance(node, yaml.SequenceNode):
        return [_text_of(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): _text_of(item) for key, item in node.value}
    return None if node.tag == _NULL else node.value


def _text_of(node: yaml.Node) -> object:
    return node.value if isinstance(node, yaml.ScalarNode) else {}  # which is refused as a name


def _base_paths(heir: Path, written: Any) -> list[Path]:
    names = [] if written is None else written if isinstance(written, list) else [written]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{heir}: {BASE} must be a file name or a list of them.")
    paths = [heir.parent / from_home(name) for name in names]
    for path in paths:
        if not os.path.exists(path):
            raise InputError(
                f"{heir}: its {BASE}, {path}, does not exist. It starts from this file."
            )
    return paths
