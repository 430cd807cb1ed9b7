"""Cuts a graph into parts that ncnn and Paddle run in turn."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ppdet_eval.arrays import Array
from ppdet_eval.engines.bands import find_stem
from ppdet_eval.engines.lowering import lower
from ppdet_eval.engines.lowering.rule import Chain, Context, Reach
from ppdet_eval.graph.operators import Graph, Operator, Value, needed_for

_WEIGHTS_IN_A_PART = 8_000_000  # loading a part holds two more copies of its weights


@dataclass(frozen=True)
class Part:
    """It holds either `chains` for ncnn or `operators` for Paddle."""

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    chains: Sequence[Chain] = ()
    operators: Sequence[Operator] = ()
    reach: Reach | None = None  # of a stem, which may run in bands


def plan(graph: Graph, weights: Mapping[str, Array]) -> list[Part]:
    """The parts in the order in which they run. They do not depend on the weights' numbers."""
    planner = _Planner(graph, weights)
    planner.place_operators()
    return planner.parts()


def one_part(graph: Graph) -> list[Part]:
    """The plan in which Paddle runs it all."""
    return [Part(list(graph.inputs.values()), graph.outputs, operators=graph.operators)]


class _Planner:
    """Paddle takes the even turns and ncnn the odd ones.

    A chain takes the first turn at which its inputs are ready. Paddle's operators keep their order,
    since some of them change a value in place.
    """

    def __init__(self, graph: Graph, weights: Mapping[str, Array]) -> None:
        self._graph, self._context = graph, Context(graph, weights)
        self._ready: defaultdict[Value, int] = defaultdict(int)  # the turn that computes it
        self._chains: defaultdict[int, list[Chain]] = defaultdict(list)
        self._operators: defaultdict[int, list[Operator]] = defaultdict(list)
        self._repeatable = {
            operator for operator in graph.operators if self._is_repeatable(operator)
        }

    def _is_repeatable(self, operator: Operator) -> bool:
        """Such an operator costs nothing, so it is copied into each part that needs it."""
        if not set(operator.outputs).isdisjoint(self._graph.outputs):
            return False
        is_constant = any(value in self._context.constants for value in operator.outputs)
        return is_constant or operator.kind in ("combine", "create_array", "full")

    def _reads(self, operator: Operator) -> list[Value]:
        """What it reads, also through repeatable operators."""
        values = list(operator.reads)
        for value in operator.reads:
            if (producer := self._graph.producers.get(value)) in self._repeatable:
                values += self._reads(producer)
        return values

    def place_operators(self) -> None:
        operators = [
            each for each in _lists_unpacked_early(self._graph) if each not in self._repeatable
        ]
        spans = self._unbreakable_spans(operators)
        fused: set[Operator] = set()
        paddle_turn = last_turn = 0
        span_end = -1
        for position, operator in enumerate(operators):
            if operator in fused:
                continue
            if position in spans:
                paddle_turn = last_turn + last_turn % 2
                span_end = max(span_end, spans[position])
            if position > span_end and (chain := self._place_on_ncnn(operator)):
                fused.update(chain.operators)
                last_turn = max(last_turn, self._ready[chain.output])
                continue
            turn = max([paddle_turn, *(self._ready[value] for value in self._reads(operator))])
            paddle_turn = turn + turn % 2
            last_turn = max(last_turn, paddle_turn)
            self._operators[paddle_turn].append(operator)
            self._ready.update(dict.fromkeys(operator.outputs, paddle_turn))

    def _place_on_ncnn(self, operator: Operator) -> Chain | None:
        chain = lower(operator, self._context)
        if not chain:
            return None
        turn = max(self._ready[value] for value in chain.inputs)
        if turn % 2 == 0 and not chain.is_heavy:
            return None
        self._ready[chain.output] = turn | 1
        self._chains[turn | 1].append(chain)
        return chain

    def _unbreakable_spans(self, operators: Sequence[Operator]) -> dict[int, int]:
        """First to last position: a list, or a value changed in place, cannot leave its part."""
        first: dict[Value, int] = {}
        last: dict[Value, int] = {}
        producers = self._graph.producers
        for position, operator in enumerate(operators):
            reads = self._reads(operator)
            lists = [
                value
                for value in (*reads, *operator.outputs)
                if value in producers
                and value not in self._graph.types
                and producers[value].kind != "combine"
            ]
            for value in (*lists, *operator.overwrites):
                first.setdefault(value, position)
            last.update(dict.fromkeys(reads, position))
        spans: dict[int, int] = {}
        for value, start in first.items():
            if (end := last.get(value, start)) > start or value in self._graph.overwritten:
                spans[start] = max(spans.get(start, start), end)
        return spans

    def parts(self) -> list[Part]:
        """Found from the last to the first, so that each knows what the later ones need."""
        needed = set(self._graph.outputs)
        parts: list[Part] = []
        for turn in sorted({*self._chains, *self._operators}, reverse=True):
            if turn % 2:
                found = _ncnn_parts(self._chains[turn], needed)
            else:
                found = [self._paddle_part(self._operators[turn], needed)]
            found = [part for part in found if part.outputs]
            needed.update(value for part in found for value in part.inputs)
            parts[:0] = found
        return parts

    def _paddle_part(self, placed: Sequence[Operator], needed: set[Value]) -> Part:
        graph, chosen = self._graph, {*placed, *self._repeatable}
        written = (value for each in placed for value in (*each.outputs, *each.overwrites))
        outputs = [value for value in dict.fromkeys(written) if value in needed]
        operators = needed_for(outputs, [each for each in graph.operators if each in chosen])
        own = {
            *graph.weights.values(),
            *(value for each in operators for inner in each.walk() for value in inner.outputs),
        }
        reads = dict.fromkeys(value for each in operators for value in each.reads)
        inputs = [value for value in reads if value not in own and value in graph.types]
        return Part(inputs, outputs, operators=operators)


def _lists_unpacked_early(graph: Graph) -> list[Operator]:
    """What reads only a list comes straight after the list, which keeps the list's span short."""
    positions = {operator: position for position, operator in enumerate(graph.operators)}

    def place(operator: Operator) -> int:
        if len(operator.reads) == 1 and not operator.overwrites:
            (value,) = operator.reads
            if value not in graph.types and value not in graph.overwritten:
                return positions[graph.producers.get(value, operator)]
        return positions[operator]

    return sorted(graph.operators, key=place)


def _ncnn_parts(chains: Sequence[Chain], needed: set[Value]) -> list[Part]:
    """Parts, in running order, that compute whichever `needed` values the chains give."""
    parts = []
    for group in _connected(_needed_chains(chains, needed)):
        stem = find_stem(group, needed)
        start = stem.chain_count if stem else 0
        pieces = [(group[:start], stem.reach)] if stem else []
        for piece, reach in [*pieces, *((piece, None) for piece in _by_weight(group[start:]))]:
            own = {chain.output for chain in piece}
            reads = dict.fromkeys(value for chain in piece for value in chain.inputs)
            wanted = needed.union(*(chain.inputs for chain in group if chain.output not in own))
            outputs = [chain.output for chain in piece if chain.output in wanted]
            inputs = [value for value in reads if value not in own]
            parts.append(Part(inputs, outputs, chains=piece, reach=reach))
    return parts


def _needed_chains(chains: Sequence[Chain], needed: set[Value]) -> list[Chain]:
    wanted, kept = set(needed), []
    for chain in reversed(chains):
        if chain.output in wanted:
            wanted.update(chain.inputs)
            kept.append(chain)
    return kept[::-1]


def _by_weight(chains: Sequence[Chain]) -> Iterator[Sequence[Chain]]:
    start = weight_count = 0
    for index, chain in enumerate(chains):
        if chain.weight_count and weight_count > _WEIGHTS_IN_A_PART:
            yield chains[start:index]
            start, weight_count = index, 0
        weight_count += chain.weight_count
    if chains:
        yield chains[start:]


def _connected(chains: Sequence[Chain]) -> Iterable[list[Chain]]:
    """Groups that exchange no values, and so may differ in their number of samples."""
    parent = {chain.output: chain.output for chain in chains}

    def root(value: Value) -> Value:
        while parent[value] != value:
            value = parent[value]
        return value

    for chain in chains:
        for value in chain.inputs:
            if value in parent:
                parent[root(chain.output)] = root(value)
    groups = defaultdict(list)
    for chain in chains:
        groups[root(chain.output)].append(chain)
    return groups.values()
