"""HTML from the templates, in which every value is escaped.

`report.html` is one page that needs no network, and that reads well without its script.
"""

import base64
import hashlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jinja2
import numpy as np

from ppdet_eval.analysis.diagnosis import ResultDetails
from ppdet_eval.data.dataset import Dataset
from ppdet_eval.metrics.scores import Counts
from ppdet_eval.report import photos, style, tables, text
from ppdet_eval.report.gallery import Gallery, short_threshold
from ppdet_eval.results import Findings, as_json

_DECODERS = 2


def report_files(findings: Findings) -> dict[str, bytes]:
    """The page, and each of its plots as a file."""
    evaluation, dataset, candidate = findings.evaluation, findings.dataset, findings.candidate
    assert candidate
    gallery = Gallery(findings)
    groups = photos.by_image(photo for scene in gallery.scenes for photo in scene.photos)
    with ThreadPoolExecutor(_DECODERS) as decoders:  # they work outside the interpreter lock
        cut_out = decoders.map(photos.cut_out, groups, [dataset] * len(groups))
        from ppdet_eval.report.plots import draw_plots  # Matplotlib loads meanwhile

        plots = draw_plots(findings)
        jpegs = {photo: jpeg for group in cut_out for photo, jpeg in group.items()}

    css, script = render("report.css"), render("report.js")
    page = render(
        "report.html",
        evaluation=evaluation,
        protocol=candidate.matches.protocol,
        candidate=candidate,
        reference=findings.reference,
        from_threshold=_from_threshold,
        plots=plots,
        gallery=gallery,
        jpegs=jpegs,
        photo_ids={photo: f"photo{number}" for number, photo in enumerate(jpegs)},
        scored_classes={label: dataset.classes[label] for label in np.flatnonzero(dataset.scored)},
        counts=_count_table(candidate, dataset),
        settings=list(_settings(evaluation.settings)),
        css=css,
        script=script,
        policy=(
            f"default-src 'none'; img-src data:; style-src {_allowed(css)}; "
            f"script-src {_allowed(script)}; base-uri 'none'; form-action 'none'"
        ),
    )
    files = {f"plots/{name}.png": png for name, png in plots.items()}
    return {"report.html": page.encode(errors="backslashreplace"), **files}


def _allowed(code: str) -> str:
    """The Content-Security-Policy's way to allow this one inline style or script."""
    return f"'sha256-{as_base64(hashlib.sha256(code.encode()).digest())}'"


def _from_threshold(details: ResultDetails) -> str:
    threshold = short_threshold(details)
    return "from each class's own score up" if threshold is None else f"from score {threshold} up"


def _count_table(details: ResultDetails, dataset: Dataset) -> tables.Table:
    """The counts where the slider starts. The script rewrites them."""
    outcomes = details.outcomes
    labels = outcomes.hits.label, outcomes.false_alarms.label, outcomes.misses.label
    by_class = np.column_stack(
        [np.bincount(each, minlength=len(dataset.classes)) for each in labels]
    )
    names = [dataset.classes[label] for label in np.flatnonzero(dataset.scored)]
    counts = [*by_class[dataset.scored].tolist(), by_class.sum(axis=0).tolist()]
    rows = [
        [name, *tables.count_cells(Counts.of(None, hits, hits + alarms, hits + misses))]
        for name, (hits, alarms, misses) in zip([*names, "all classes"], counts, strict=True)
    ]
    headings = ["Class", *tables.COUNT_HEADINGS]
    return tables.Table("In the whole data set, at this score (%)", headings, rows, len(rows) - 1)


def _settings(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{prefix}{key}.")
        elif value not in (None, []) and key not in ("note", "fallback"):
            shown = value if isinstance(value, str) else as_json(value, indent=None).decode()
            yield f"{prefix}{key}", shown.rstrip("\n")


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def as_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"style": style, "tables": tables, "text": text}
    environment.filters |= {"base64": as_base64, "printable": text.printable}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment
