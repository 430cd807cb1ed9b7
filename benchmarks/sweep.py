"""What the store and the race save on a sweep, and what the report costs.

python -m benchmarks.sweep [CONFIG]
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import side_by_side, tool
from tests.workloads import ROOT


def main(config: Path, scratch: Path) -> None:
    cases = {
        "first run": ("store=false",),
        "rerun": (),
        "rerun with the report": ("report=true",),
        "find_best": ("store=false", "find_best=true"),
    }
    tasks = {
        name: [*tool("test", f"output_dir={scratch / name}", "report=false", *more), f"-c{config}"]
        for name, more in cases.items()
    }
    for name, seconds in side_by_side(tasks, 5).items():  # the median is of runs with a full store
        metrics = json.loads((scratch / name / "metrics.json").read_bytes())
        print(f"{name}: {seconds:.2f} s, {metrics['forward_passes']} passes. {metrics['verdict']}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        config = Path(sys.argv[1]).resolve() if sys.argv[1:] else ROOT / "configs/sample.yml"
        main(config, Path(temporary))
