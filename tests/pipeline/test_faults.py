"""Each fault gives one line, and leaves earlier results whole and nothing else behind."""

import errno
import itertools
import os
import resource
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import ppdet_eval
from tests.support import (
    SCORE,
    TEST,
    execute,
    files_under,
    options,
    python,
    read_json,
    score,
    sweep,
    tool,
    write_image,
)

pytestmark = pytest.mark.usefixtures("run")
OTHER = TEST | {"nms.keep_top_k": 50}


def is_cached(name):
    return name.endswith(".rows") or "/cache/" in name


def results():
    """All but the store and the cache, which may grow."""
    return {name: data for name, data in files_under("output").items() if not is_cached(name)}


def errors(outcome):
    chatter = ("Predicting", "Drawing", "Note:")
    return [line for line in outcome.err.splitlines() if line and not line.startswith(chatter)]


@pytest.mark.parametrize("command", ["test", "infer"])
def test_a_disk_that_fills_at_any_write(cli, monkeypatch, command):
    one = {"weights": "run/epoch_1"}
    cli(command, *options(TEST | one))
    before, write_bytes = results(), Path.write_bytes
    for room in itertools.count():
        writes = iter(range(room))

        def write_until_full(path, data, writes=writes):
            if next(writes, None) is None:
                write_bytes(path, data[:3])
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return write_bytes(path, data)

        monkeypatch.setattr(Path, "write_bytes", write_until_full)
        outcome = cli(command, *options(OTHER | one | {"store": False}))
        if outcome.status == 0:
            break
        (line,) = errors(outcome)
        assert (outcome.status, "No space left on device" in line) == (1, True)
        assert results() == before
    assert room > 3


def test_a_real_limit_on_file_size():
    score()
    before = results()
    outcome = execute(
        tool("score", SCORE | {"metric.protocol": "voc12"}),
        {"PYTHONDONTWRITEBYTECODE": "1"},  # or Python would leave truncated .pyc files
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)),
    )
    assert (outcome.status, len(errors(outcome)), results()) == (1, 1, before)


def test_a_read_only_folder():
    sweep()
    before, folders = results(), [Path(folder) for folder, _, _ in os.walk("output")]
    as_mortal = ["setpriv", "--bounding-set=-dac_override"] * (os.getuid() == 0)
    for folder in folders:
        folder.chmod(0o555)
    outcome = execute([*as_mortal, *tool("test", OTHER)])
    for folder in folders:
        folder.chmod(0o755)
    (line,) = errors(outcome)
    assert line.startswith("Error: Cannot write to output (Permission denied)")
    assert (outcome.status, results()) == (1, before)


def test_a_killed_reader():
    for number in range(60):
        write_image(f"more/{number}.png", number)
    sweep()
    before = results()

    class Saboteur(ppdet_eval.Progress):
        def advance(self, steps=1):
            for child in psutil.Process().children():
                with suppress(psutil.NoSuchProcess):  # the run may have just cleared it away
                    child.kill()

    with pytest.raises(ppdet_eval.EvalError, match="A reader process died"):
        sweep({"reader.workers": 2, "dataset.backgrounds": "more", "progress": Saboteur()})
    assert (results(), psutil.Process().children()) == (before, [])


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_an_interrupted_run(number):
    sweep()
    before = results()
    command = [*tool("test", OTHER | {"reader.workers": 2, "engine": "ncnn"}), "--watch"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: len(process.children()) >= 3)  # two readers, and the parity check
            children = process.children()
            wait_for(lambda: max(child.cpu_times().user for child in children) > 0.2)
            process.send_signal(number)
            _, err = process.communicate(timeout=60)
        finally:
            if process.poll() is None:
                process.kill()

    def has_ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(has_ended, children)))
    assert "Traceback" not in err
    if number != signal.SIGKILL:
        assert (process.returncode, results()) == (130, before)
        assert err.endswith("Interrupted. The results on disk are whole.\n")


def test_ctrl_c_while_results_are_put_in_place():
    code = """
import signal
from ppdet_eval.cli.main import main
def interrupt(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(".csv"):
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
sys.exit(main(sys.argv[1:]))
"""
    assert execute(python(code, "score", *options(SCORE))).status == 130
    assert all(
        Path("output/score", n).exists() for n in read_json("output/score/metrics.json")["files"]
    )


@pytest.mark.parametrize("locked", ["metrics.json", "tables/classes.csv"])
def test_a_result_that_cannot_be_replaced_leaves_all_as_they_were(cli, monkeypatch, locked):
    score()
    before, replace = results(), Path.replace

    def as_on_windows(source, target):
        if Path("output/score", locked) in (Path(source), Path(target)):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    outcome = cli("score", *options(SCORE | {"metric.protocol": "voc12", "export": "text"}))
    (line,) = errors(outcome)
    assert line.startswith(f"Error: Cannot replace output/score/{locked} (Permission denied)")
    after = results()
    for files in (before, after):
        del files["output/score/.ppdet_eval/ledger.json"]
    assert (outcome.status, after) == (1, before)


@pytest.mark.parametrize("closed", [(1,), (2,), (0, 1, 2)])
def test_a_closed_stream_costs_no_results(closed):
    command = tool("test", TEST | {"reader.workers": 1})
    assert execute(command, preexec_fn=lambda: [os.close(each) for each in closed]).status == 0
    assert len(read_json("output/metrics.json")["results"]) == 2


def within(limit):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def test_more_threads_than_the_address_limit_holds():
    outcome = execute(tool("test", TEST | {"threads": 32}), preexec_fn=within(1_500_000_000))
    (line,) = errors(outcome)
    assert (outcome.status, "threads=32 does not fit in the 1.5 GB" in line) == (2, True)


def test_automatic_threads_follow_the_memory():
    code = "from ppdet_eval.machine import thread_count; print(thread_count('auto'))"
    assert execute(python(code), preexec_fn=within(1_000_000_000)).out == "1\n"


def test_ctrl_c_that_reaches_a_reader_is_left_to_the_parent():
    for number in range(98):
        write_image(f"more/{number}.png", number)

    class Keyboard(ppdet_eval.Progress):
        def advance(self, steps=1):
            for child in psutil.Process().children():
                child.send_signal(signal.SIGINT)

    settings = {"reader.workers": 1, "dataset.backgrounds": "more", "progress": Keyboard()}
    assert sweep(settings).dataset.images == 100
