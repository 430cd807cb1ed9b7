"""`test` with a full-size class of a user's, against the built-in network with the same weights.

python -m benchmarks.own_class

Each way runs on 245 images from an empty output folder, so that tracing and all checks count.
"""

from pathlib import Path

from benchmarks.timing import run_parts, tool, watched
from benchmarks.workloads import drawn_data_set
from tests.student_model import student_model
from tests.workloads import sample_tensors, save_checkpoint, widened

IMAGES = 245


def save_checkpoints(folder: Path) -> dict[str, list[str]]:
    """The settings for each way to run."""
    tensors = widened(sample_tensors())
    built_in = save_checkpoint(tensors, folder / "built_in.pdparams")
    state = student_model(tensors).state_dict()
    own = save_checkpoint({key: each.numpy() for key, each in state.items()}, folder / "own")
    return {
        "built in": [f"weights={built_in}"],
        "own class": [f"weights={own}", "model.factory=tests.student_model:StudentYolo"],
        "branching class": [f"weights={own}", "model.factory=tests.student_model:BranchingYolo"],
        "without its class": [f"weights={own}"],
    }


def main(scratch: Path) -> None:
    data, seconds = [*drawn_data_set(scratch, IMAGES), "report=false"], []
    for name, settings in save_checkpoints(scratch).items():
        run = watched(tool("test", *data, *settings, f"output_dir={scratch / name}"))
        seconds.append(run.seconds)
        print(
            f"{name}: {run.seconds:.1f} s, {run.seconds / seconds[0]:.2f} times the built-in "
            f"network's time, {run.gigabytes:.2f} GB. {run.last_line}",
            flush=True,
        )


if __name__ == "__main__":
    run_parts(main)
