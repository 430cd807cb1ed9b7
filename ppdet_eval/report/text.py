"""Figures and users' names as text, the same in the terminal, the page and the plots."""

import json
import os
from decimal import ROUND_FLOOR, Decimal

from ppdet_eval.analysis.advice import ClassOrder, advice_text
from ppdet_eval.analysis.uncertainty import Interval
from ppdet_eval.errors import count_of
from ppdet_eval.metrics.protocols import PROTOCOLS
from ppdet_eval.results import Evaluation, Inference

UNDEFINED = "n/a"


def percent(fraction: float | None) -> str:
    return UNDEFINED if fraction is None else f"{100 * fraction:.2f}"


def points(change: float | None) -> str:
    return UNDEFINED if change is None else f"{100 * change:+.2f}"


def span(interval: Interval | None, signed: bool = False) -> str:
    return " to ".join(map(points if signed else percent, interval)) if interval else UNDEFINED


def score_text(threshold: float | None, decimals: int = 3) -> str:
    """Rounded down, so that the detection that set the threshold still passes it."""
    if threshold is None:
        return UNDEFINED
    units = Decimal(str(threshold)).scaleb(decimals).to_integral_value(ROUND_FLOOR)
    return f"{units.scaleb(-decimals):.{decimals}f}"


def protocol_line(evaluation: Evaluation) -> str:
    metric = evaluation.settings["metric"]
    changed = [key for key in ("inclusive", "enclosure_iou") if metric.get(key) is not None]
    rules = [f"as {PROTOCOLS[evaluation.protocol].agrees_with}"]
    rules += [f"but {key}={str(metric[key]).lower()}" for key in changed]
    return f"Protocol: {evaluation.protocol} ({', '.join(rules)})"


def headline(evaluation: Evaluation) -> str:
    name = f"{printable(evaluation.best)}: " if len(evaluation.results) > 1 else ""
    unit = "" if evaluation.mAP is None else "%"
    return f"{name}Detection mAP({evaluation.iou}) = {percent(evaluation.mAP)}{unit}"


def written_line(evaluation: Evaluation) -> str:
    written = dict.fromkeys("".join(name.partition("/")[:2]) for name in evaluation.files)
    return f"Wrote to {evaluation.output_dir}: {', '.join(written)}"


def inference_line(inference: Inference) -> str:
    written = ["infer.json", "pictures"] if inference.pictures else ["infer.json"]
    return (
        f"{count_of(inference.detections, 'detection')} in {count_of(inference.images, 'image')}: "
        + ", ".join(os.path.join(inference.output_dir, name) for name in written)
    )


def printable(text: str) -> str:
    """Control characters, which a terminal would obey, as visible escapes."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shortened(name: str, max_length: int = 28) -> str:
    """Keeps both ends, since checkpoints' names differ at the last."""
    name, half = printable(name), max_length // 2
    return name if len(name) <= max_length else f"{name[: half - 1]}…{name[-half:]}"


def advice_lines(evaluation: Evaluation) -> list[str]:
    """Each change that was found to raise the mAP."""
    order = evaluation.better_class_order
    return [*map(advice_text, evaluation.advice), *([_class_order_advice(order)] if order else [])]


def _class_order_advice(order: ClassOrder) -> str:
    if order.renames:
        return (
            f"The predictions' classes look mixed up. The mAP would be {percent(order.mAP)}% with "
            f"them renamed: {json.dumps(order.renames, ensure_ascii=False)}"
        )
    return (
        f"The class list looks out of order. The mAP would be {percent(order.mAP)}% with "
        f"classes: {json.dumps(order.classes, ensure_ascii=False)}"
    )
