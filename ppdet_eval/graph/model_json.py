"""Paddle's model.json, read into a graph and written from a part of one, without Paddle."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from ppdet_eval.errors import InputError
from ppdet_eval.graph.operators import ABSENT, Graph, Operator, TensorType, Value

Json = Mapping[str, Any]

_OWN_DIALECTS = ("0", "1", "2")  # builtin, operators and control flow
_PARAMETER = "p"
_SCOPE = "struct_name"  # the layer that an operator came from, numbered anew in each trace
_INPUTS = ("data", "feed")
_OUTPUTS = ("fetch", "shadow_output")
_NON_FINITE = {"INF": float("inf"), "-INF": float("-inf"), "NaN": float("nan")}
_DTYPES = {
    "0.t_bool": "bool",
    "0.t_ui8": "uint8",
    "0.t_i8": "int8",
    "0.t_i16": "int16",
    "0.t_i32": "int32",
    "0.t_i64": "int64",
    "0.t_f16": "float16",
    "0.t_bf16": "bfloat16",
    "0.t_f32": "float32",
    "0.t_f64": "float64",
}
_TYPE_TAGS = {dtype: tag for tag, dtype in _DTYPES.items()}


def parse_graph(text: bytes) -> Graph:
    try:
        graph = _graph(msgspec.json.decode(text))
    except (msgspec.MsgspecError, LookupError, TypeError, ValueError, AttributeError):
        raise InputError("it is damaged, or not a Paddle program. Export it again.") from None
    except RecursionError:
        raise InputError("it is nested too deeply to be a Paddle program.") from None
    return graph


def _graph(document: Json) -> Graph:
    operators: list[Operator] = []
    types: dict[Value, TensorType] = {}
    inputs, weights, fetched = {}, {}, []
    defined = {ABSENT}
    for entry in document["program"]["regions"][0]["blocks"][0]["ops"]:
        types.update(_tensor_types(entry))
        if entry["#"] == _PARAMETER:
            weights[str(entry["A"][3])] = int(entry["O"]["%"])
            defined.add(int(entry["O"]["%"]))
            continue
        operator = _operator(entry)
        if not defined.issuperset(operator.inputs) or not defined.isdisjoint(operator.outputs):
            raise ValueError("a value is read before it is computed, or is computed twice")
        defined.update(operator.outputs)
        if operator.kind in _INPUTS:
            inputs[str(operator.attributes["name"])] = operator.outputs[0]
        elif operator.kind in _OUTPUTS:
            fetched.append((int(operator.attributes.get("col", 0)), operator.inputs[0]))
        else:
            operators.append(operator)
    outputs = tuple(value for _, value in sorted(fetched, key=lambda pair: pair[0]))
    if not outputs or not types.keys() >= {*inputs.values(), *weights.values(), *outputs}:
        raise ValueError("an input, a weight or an output is not a tensor")
    return Graph(tuple(operators), inputs, weights, outputs, types, dict(document["base_code"]))


def _operator(entry: Json) -> Operator:
    dialect, _, name = entry["#"].partition(".")
    blocks = (block for region in entry.get("regions", ()) for block in region["blocks"])
    return Operator(
        kind=name if dialect in _OWN_DIALECTS else entry["#"],
        inputs=tuple(int(operand["%"]) for operand in entry["I"]),
        outputs=tuple(int(result["%"]) for result in entry["O"]),
        attributes={each["N"]: _plain(each["AT"]) for each in entry["A"] if each["N"] != _SCOPE},
        body=tuple(_operator(inner) for block in blocks for inner in block["ops"]),
        entry=entry,
    )


def _plain(attribute: Json) -> Any:
    if "VD" in attribute:
        return _NON_FINITE[attribute["VD"]]
    if attribute["#"] == "0.a_array":
        return [_plain(item) for item in attribute["D"]]
    return attribute.get("D")


def _tensor_types(entry: Json) -> Iterator[tuple[Value, TensorType]]:
    for result in [entry["O"]] if entry["#"] == _PARAMETER else entry["O"]:
        if result["TT"]["#"] == "0.t_dtensor":
            element, sizes, *_ = result["TT"]["D"]
            if element["#"] in _DTYPES:
                shape = tuple(None if size < 0 else int(size) for size in sizes)
                yield int(result["%"]), TensorType(_DTYPES[element["#"]], shape)


def with_attributes(operator: Operator, changes: Mapping[str, object]) -> Operator:
    """`changes` holds single numbers or booleans, for attributes that the operator has."""
    entries = [
        {"N": name, "AT": {"#": old["#"], "D": type(_plain(old))(changes[name])}}
        if (name := entry["N"]) in changes and (old := entry["AT"])
        else entry
        for entry in operator.entry["A"]
    ]
    return _operator({**operator.entry, "A": entries})


def variable_name(value: Value) -> str:
    """What an input or a weight is called in a program from `program_text`."""
    return f"value_{value}"


def program_text(
    graph: Graph,
    operators: Sequence[Operator],
    inputs: Sequence[Value],
    weights: Sequence[Value],
    outputs: Sequence[Value],
) -> bytes:
    """A model.json that computes `outputs` with these operators of `graph`."""
    unused = 1 + max(
        (value for outer in operators for inner in outer.walk() for value in inner.outputs),
        default=0,
    )
    unused = max(unused, 1 + max(graph.types))
    entries = [
        *(_parameter_entry(value, graph.types[value]) for value in weights),
        *(_input_entry(value, graph.types[value]) for value in inputs),
        *(operator.entry for operator in operators),
        *(
            _fetch_entry(value, graph.types[value], column, unused + column)
            for column, value in enumerate(outputs)
        ),
    ]
    block = {"#": "block_0", "args": [], "ops": entries}
    program = {"regions": [{"#": "region_0", "blocks": [block]}]}
    return msgspec.json.encode({"base_code": graph.header, "program": program})


def _parameter_entry(value: Value, tensor: TensorType) -> Json:
    name, result = variable_name(value), _result(value, tensor)
    return {"#": _PARAMETER, "A": [0, 1, 1, name], "O": result, "OA": [1, 1, 0], "DA": [], "QA": []}


def _input_entry(value: Value, tensor: TensorType) -> Json:
    attributes = [
        _attribute("name", "0.a_str", variable_name(value)),
        _attribute("shape", "1.a_intarray", _sizes(tensor)),
        _attribute("dtype", "1.a_dtype", tensor.dtype),
        _attribute("place", "1.a_place", [0, 0, ""]),  # wherever the program runs
    ]
    return {"#": "1.data", "A": attributes, "I": [], "O": [_result(value, tensor)], "OA": []}


def _fetch_entry(value: Value, tensor: TensorType, column: int, result: Value) -> Json:
    persistable = _attribute("persistable", "0.a_array", [{"#": "0.a_bool", "D": True}])
    return {
        "#": "1.fetch",
        "A": [_attribute("name", "0.a_str", f"out_{column}"), _attribute("col", "0.a_i32", column)],
        "I": [{"%": value}],
        "O": [_result(result, tensor)],
        "OA": [persistable],
    }


def _attribute(name: str, tag: str, content: object) -> Json:
    return {"N": name, "AT": {"#": tag, "D": content}}


def _result(value: Value, tensor: TensorType) -> Json:
    layout = [{"#": _TYPE_TAGS[tensor.dtype]}, _sizes(tensor), "NCHW", [], 0]
    return {"%": value, "TT": {"#": "0.t_dtensor", "D": layout}}


def _sizes(tensor: TensorType) -> list[int]:
    return [-1 if size is None else size for size in tensor.shape]
