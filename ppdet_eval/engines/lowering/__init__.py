"""From a graph's operators to ncnn's layers."""

from collections.abc import Callable

from ppdet_eval.engines.lowering import elementwise, linear, spatial
from ppdet_eval.engines.lowering.rule import Chain, Context, Unsupported, require
from ppdet_eval.graph.operators import Operator

RULES: dict[str, Callable[[Operator, Context], Chain]] = {
    **elementwise.RULES,
    **linear.RULES,
    **spatial.RULES,
}


def lower(operator: Operator, context: Context) -> Chain | None:
    """The chain that does `operator`'s work on ncnn, or None if it must stay with Paddle."""
    if operator.kind not in RULES:
        return None
    try:
        chain = RULES[operator.kind](operator, context)
        require(chain.inputs)
        for value in (*chain.inputs, chain.output):
            context.require_tensor(value)
    except (Unsupported, LookupError, TypeError, ValueError, RecursionError):  # an unusual form
        return None
    if any(context.is_used(value) for each in chain.operators for value in each.outputs[1:]):
        return None
    return chain
