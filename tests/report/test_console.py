import csv
import io
import json
from pathlib import Path

from tests.report.conftest import NAMES
from tests.simulation import World
from tests.support import SCORE, TEST, execute, options, python, write, xml


def table(name):
    text = Path(f"output/score/tables/{name}.csv").read_text("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text)))


def row_of(outcome, name):
    return [line for line in outcome.out.splitlines() if line.startswith(f"{name} ")][-1]


def test_names_stay_text_in_the_terminal_and_the_tables(awkward_names, cli):
    outcome = cli("score", *options(awkward_names | {"export": "ranked"}))
    assert all(f"\n{name} " in outcome.out for name in NAMES)
    assert "\n小蠹          50.00 " in outcome.out  # each character takes two columns
    assert "\n$x$           50.00 " in outcome.out
    for name in ("classes", "checkpoints", "ranked"):
        cells = {cell for row in table(name) for cell in row.values()}
        assert {"<b>&amp;<!--", "'=1+1", "[red]", "$x$", "小蠹"} <= cells
        assert "=1+1" not in cells


def test_the_terminal_obeys_no_escape_code(pets, cli):
    outcome = cli("score", *options(SCORE | {"classes": ["cat", "dog", "\x1b[2J"]}))
    assert "\\x1b[2J" in outcome.out
    assert "\x1b" not in outcome.out + outcome.err


def test_a_plain_run_fits_one_screen_and_loads_little(saved):
    world = World.draw(20)
    settings = saved(world, **{f"epoch_{k}": world.detect(k, seed=k) for k in range(3)})
    code = (
        "from ppdet_eval.cli.main import main\n"
        "main(sys.argv[1:])\n"
        "print({'rich', 'tqdm', 'jinja2'} & set(sys.modules))"
    )
    outcome = execute(python(code, "score", *options(settings)), {"PYTHONIOENCODING": "ascii"})
    *lines, loaded = outcome.out.splitlines()
    assert (len(lines) <= 24, loaded, "\\" in outcome.out) == (True, "set()", False)


def test_long_tables_keep_the_rows_that_matter(saved, cli):
    world = World.draw(30, classes=30)
    settings = saved(world, **{f"epoch_{k}": world.detect(k / 10, seed=k) for k in range(25)})
    settings["baseline"] = f"{settings['predictions']}/epoch_0.json"
    outcome = cli("score", *options(settings))
    best = next(row["name"] for row in table("checkpoints") if row["standing"] == "best")
    aps = [row for row in table("classes") if row["name"] == best and row["ap"]]
    assert row_of(outcome, min(aps, key=lambda row: float(row["ap"]))["class"])
    assert row_of(outcome, "epoch_0").endswith("baseline")
    assert "These are the 12 highest of 25." in outcome.out
    assert "These are the 12 weakest of 30." in outcome.out
    for row in table("checkpoints"):
        if row["standing"] == "tied" and f"\n{row['name']}  " in outcome.out:
            is_explained = row_of(outcome, row["name"] + " ").endswith("*")
            assert is_explained == (float(row["difference_high"]) < 0)
    assert "* Behind as a pair, but the best of 24 is partly luck." in outcome.out


def test_the_gate_copies_thresholds_and_changes(saved, cli):
    world = World.draw(20, classes=2)
    poor = world.detect(0, seed=1)
    settings = saved(world, epoch_7=poor, best_model=poor, old=world.detect(2, seed=2))
    settings |= {
        "baseline": f"{settings['predictions']}/old.json",
        "gate.max_drop": 0.01,
        "metric.min_recall": 0.99,
        "metric.score_threshold": {"class0": 0.3, "class1": 0.6},
    }
    outcome = cli("score", *options(settings))
    gate, protocol, _, headline = outcome.out.splitlines()[-4:]
    assert (outcome.status, gate[:16], protocol[:9]) == (3, "The gate failed:", "Protocol:")
    assert headline.startswith("epoch_7: Detection mAP")
    assert row_of(outcome, "best_model").endswith("same as epoch_7")
    assert outcome.out.count("cannot reach it") == 2
    assert [row["reached"] for row in table("thresholds")] == ["0", "0"]
    assert [row["same_as"] for row in table("checkpoints")] == ["epoch_7", "", ""]

    as_json = cli("score", "--json", *options(settings))
    assert as_json.err.splitlines()[-1] == gate
    results = {each["name"]: each for each in json.loads(as_json.out)["results"]}
    for side, name in (("candidate", "epoch_7"), ("reference", "old")):
        counts = results[name]["overall"]["at_threshold"]
        for column, key in (("hits", "tp"), ("misses", "fn"), ("false_alarms", "fp")):
            assert sum(int(row[f"{side}_{column}"]) for row in table("changes")) == counts[key]


def test_infer_without_pictures(run, cli):
    settings = TEST | {"weights": "run/epoch_1", "draw": False}
    outcome = cli("infer", *options(settings | {"draw_threshold": {"cat": 0.1, "dog": 0.75}}))
    assert [row_of(outcome, name).split()[1] for name in ("cat", "dog")] == ["0.100", "0.750"]
    assert outcome.out.endswith("infer.json\n")


def test_check_names_each_mended_box(pets, cli):
    write("xmls/a.2.xml", xml(*[("cat", 60, 20, 20, 60 + k) for k in range(-22, 0)]))
    outcome = cli("check", *options(SCORE))
    assert "a.2.xml: cat [60, 20, 20, 38] in a.2, swapped corners" in outcome.out
    assert "- and 2 more" in outcome.out
