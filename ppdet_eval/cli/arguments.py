"""The command line, and its `--help`."""

import argparse
import json
import textwrap
from typing import Any

from ppdet_eval import __version__
from ppdet_eval.config.loading import parse_override
from ppdet_eval.config.schema import KEYS

_COMMANDS = {
    "test": (
        "Test checkpoints or exported models: predictions, infer.json, mAP, and which one is best.",
        "-c configs/yolov3_insects.yml",
        "-c my.yml -o weights=runs/a dataset.images=val/images dataset.annotations=val/xmls",
        "-c configs/ppyoloe/my_model.yml -o weights=output/my_model --find-best",
        "-o weights=exported/my_model dataset.images=val/images dataset.annotations=val.json",
    ),
    "score": (
        "Score saved predictions, with no model.",
        "-c my.yml -o predictions=output/predictions --all-protocols",
        "-o predictions=results.json dataset.annotations=instances.json metric.protocol=coco",
    ),
    "infer": (
        "Run one model on images without labels, and draw what it finds.",
        "-c my.yml -o weights=runs/a/epoch_80 dataset.images=photos draw_threshold=0.3",
    ),
    "check": (
        "Say what labels and images hold, and what is wrong with them.",
        "-o dataset.images=val/images dataset.annotations=val/xmls",
    ),
}
_EXIT_STATUS = (
    "exit status: 0 success, 2 bad input, 3 failed gate, 130 interrupted, 1 anything else"
)


class _Parser(argparse.ArgumentParser):
    def format_help(self) -> str:
        return f"{super().format_help()}\n{_settings_help()}\n\n{_EXIT_STATUS}\n"


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    shared: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = _Parser(
        "ppdet-eval",
        description="How good each checkpoint of a Paddle detector is, and which one to ship.",
        epilog=_epilog([f"{name} {examples[0]}" for name, (_, *examples) in _COMMANDS.items()]),
        **shared,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.set_defaults(watch=False, find_best=False, all_protocols=False)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (summary, *examples) in _COMMANDS.items():
        epilog = _epilog([f"{name} {example}" for example in examples])
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=epilog, **shared
        )
        add = command.add_argument
        add("-c", "--config", metavar="FILE", help="a YAML file of settings, or PaddleDetection's")
        add(
            "-o", "--opt", nargs="+", action="extend", metavar="KEY=VALUE", help="override settings"
        )
        add("--json", action="store_true", help="print JSON instead of tables")
        add("--version", action="version", version=f"ppdet-eval {__version__}")
        if name in ("test", "score"):
            add("--all-protocols", action="store_true", help="give the mAP under every protocol")
        if name == "test":
            add("--find-best", action="store_true", help="drop checkpoints that are clearly behind")
            add("--watch", action="store_true", help="keep testing as training writes checkpoints")
    arguments, strays = parser.parse_known_args(argv)
    if strays:
        commands.choices[arguments.command].error(
            f"{' '.join(strays)!r} is not understood. Put a config after -c, settings after -o."
        )
    return arguments


def overrides_of(arguments: argparse.Namespace) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for override in arguments.opt or ():
        overrides |= parse_override(override)
    flags = {"find_best": arguments.find_best, "metric.all_protocols": arguments.all_protocols}
    return overrides | {key: True for key, is_set in flags.items() if is_set}


def _epilog(examples: list[str]) -> str:
    return "\n".join(["examples:", *(f"  ppdet-eval {example}" for example in examples)])


def _settings_help() -> str:
    lines = ["settings, with their defaults:"]
    for key in KEYS.values():
        default = key.default if isinstance(key.default, str) else json.dumps(key.default)
        setting = f"  {key.name}={default}"
        if len(setting) > 32:
            lines += textwrap.wrap(setting, 98, subsequent_indent=" " * 6)
            setting = ""
        lines += textwrap.wrap(
            key.description, 98, initial_indent=setting.ljust(34), subsequent_indent=" " * 34
        )
    return "\n".join(lines)
