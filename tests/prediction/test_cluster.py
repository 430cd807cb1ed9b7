import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

import ppdet_eval
from tests.support import (
    ROOT,
    TEST,
    execute,
    options,
    python,
    read_json,
    refusal,
    sweep,
    tool,
    write,
    write_image,
)

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.usefixtures("run")
MANY = {"dataset.backgrounds": "more", "engine": "ncnn"}


@pytest.fixture
def cluster(request):
    """The address of a scheduler with two workers, and their processes."""
    scheduler_code = getattr(request, "param", "")
    with ExitStack() as processes:

        def start(*arguments, prelude=""):
            private = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
            command = [
                sys.executable,
                "-c",
                f"{prelude}\nfrom dask.__main__ import main; main()",
                *arguments,
                *private,
                "--scheduler-file=at.json",
            ]
            quiet = {"stderr": subprocess.DEVNULL, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
            process = processes.enter_context(subprocess.Popen(command, **quiet))
            processes.callback(process.kill)
            return process

        start("scheduler", "--port=0", prelude=scheduler_code)
        workers = [start("worker", "--nthreads=1", "--no-nanny") for _ in range(2)]
        with distributed.Client(scheduler_file="at.json", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield read_json("at.json")["address"], workers


def predictions(folder):
    return [path.read_bytes() for path in sorted(Path(folder).glob("**/[ei]*.json"))]


def test_two_workers_give_the_local_result_even_when_one_is_killed(cluster):
    address, workers = cluster
    for number in range(150):
        write_image(f"more/{number}.png", number)
    sweep(MANY | {"output_dir": "local"})
    assert sweep(MANY | {"output_dir": "two", "cluster": address}).forward_passes == 304

    class Saboteur(ppdet_eval.Progress):
        def advance(self, steps=1):
            workers[0].kill()

    write("run/epoch_3.pdparams", b"junk")
    evaluation = sweep(MANY | {"output_dir": "one", "cluster": address, "progress": Saboteur()})
    assert (workers[0].wait(), list(evaluation.refused)) == (-9, ["epoch_3"])
    assert predictions("local") == predictions("two") == predictions("one") != []
    assert sweep(MANY | {"output_dir": "two"}).forward_passes == 0


def test_a_local_cluster_listens_on_loopback_only():
    addresses = set()
    with psutil.Popen(tool("test", TEST | {"cluster": "local"})) as process:
        while process.poll() is None:
            time.sleep(0.05)
            with suppress(psutil.Error):
                for each in [process, *process.children(recursive=True)]:
                    addresses |= {
                        c.laddr.ip for c in each.net_connections() if c.status == "LISTEN"
                    }
    assert (process.returncode, addresses) == (0, {"127.0.0.1"})
    sweep({"output_dir": "local"})
    assert predictions("local") == predictions("output")


@pytest.mark.parametrize("is_listening", [False, True])
def test_a_scheduler_that_does_not_answer(is_listening, cli, monkeypatch):
    monkeypatch.setattr("ppdet_eval.prediction.cluster.CONNECT_SECONDS", 0.5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if is_listening:
            silent.listen()
        address = "tcp://{}:{}".format(*silent.getsockname())
        outcome = cli("test", *options(TEST | {"cluster": address}))
    assert outcome.status == 2
    assert outcome.err.startswith(f"Error: cluster: no Dask scheduler answers at {address}")


WITHOUT_THE_PACKAGE = "import sys; sys.modules['ppdet_eval'] = None"


@pytest.mark.parametrize("cluster", [WITHOUT_THE_PACKAGE], indirect=True, ids=["scheduler"])
def test_a_scheduler_without_the_package(cluster):
    assert "cannot import ppdet_eval" in refusal(sweep, {"cluster": cluster[0]})


def test_the_death_of_the_last_worker_ends_the_run(cluster, monkeypatch):
    monkeypatch.setattr("ppdet_eval.prediction.cluster.SECONDS_WITHOUT_WORKERS", 0.5)
    address, workers = cluster

    class Saboteur(ppdet_eval.Progress):
        def begin(self, *_):
            for worker in workers:
                worker.kill()

    with pytest.raises(ppdet_eval.EvalError, match=r"The last worker .* has died"):
        sweep({"cluster": address, "progress": Saboteur()})


def test_a_local_cluster_in_a_script_without_a_main_guard():
    script = python(f"import ppdet_eval; print(ppdet_eval.test(**{TEST}, cluster='local').best)")[2]
    outcome = execute([sys.executable, write("script.py", script)])
    assert (outcome.status, outcome.out, outcome.err) == (0, f"{sweep().best}\n", "")
