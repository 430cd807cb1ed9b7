"""YAML text to {dotted key: value}, within the limits on its size."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from ppdet_eval import limits
from ppdet_eval.config.schema import KEYS, SECTIONS
from ppdet_eval.errors import InputError, some_of

BASE = "_BASE_"
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


class _Loader(yaml.SafeLoader):
    """Reads `1e-2` as a number, as YAML 1.2 does."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]+$"),
    list("-+0123456789."),
)


def parse_yaml(text: str, source: str, key: str = "") -> dict[str, Any]:
    """The settings in `text`, which is a whole file or else the value of `key`."""
    try:
        _check_depth(text)
        loader = _Loader(text)
        root = loader.get_single_node() or yaml.ScalarNode(_NULL, "")
        _check_size(root)
        return dict(_flatten(loader, root, key))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark and not key else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{source}{line}: this is not valid YAML ({cause}).") from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:
        # PyYAML lets built-in errors out for values that do not fit their tag.
        cause = str(error).partition("\n")[0]
        raise InputError(f"{source}: this is not valid YAML ({cause}).") from None


def parse_override(override: str) -> dict[str, Any]:
    """The settings in one `key=value` of the command line."""
    key, equals, value = (part.strip() for part in override.partition("="))
    if not key or not equals:
        raise InputError(f"-o {override}: write key=value, with no spaces, or quote the whole.")
    is_list = value.startswith("[") and value.endswith("]")
    is_plain = not is_list and value not in ("", "null", "~") and value[0] not in "'\""
    if _is_text(key) and is_plain:
        return {key: value}  # a path may hold *, # or a colon
    return parse_yaml(value, f"-o {override}", key)


def _is_text(key: str) -> bool:
    return key == BASE or (key in KEYS and KEYS[key].is_text)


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
        yield key, _as_typed(node) if _is_text(key) else loader.construct_object(node, deep=True)
    elif isinstance(node, yaml.MappingNode):
        _refuse_repeated_keys(node)
        loader.flatten_mapping(node)
        for name, value in node.value:
            yield from _flatten(loader, value, f"{key}.{name.value}" if key else name.value)
    elif node.tag != _NULL:
        inner = some_of(name for name in KEYS if name.startswith(f"{key}."))
        what = f"{key} is a section, with the keys {inner}. In a file it" if key else "a config"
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
        return [item.value if isinstance(item, yaml.ScalarNode) else {} for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {}  # the schema refuses it
    return None if node.tag == _NULL else node.value
