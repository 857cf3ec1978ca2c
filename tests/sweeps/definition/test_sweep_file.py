import jsonschema
import pytest
from ruamel.yaml import YAML

from sweeps import InputError, presets
from sweeps.definition.schema import json_schema
from sweeps.definition.sweep_file import load_sweep
from tests.support import ROOT, command

CLEAN = "name: demo\ndata:\n  table: cases.csv\n  target: outcome\nspace:\n  method: plain\n  learning_rate: 1e-3\n"


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases.csv").write_text(
        "size,outcome\n" + "".join(f"{n * 7 % 13}.5,{'ab'[n % 2]}\n" for n in range(40))
    )
    (tmp_path / "sweep.yaml").write_text(CLEAN)
    return tmp_path / "sweep.yaml"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("seed=3", ["seed", "split.seed"]),
        ("resources.gpus=2", ["resources.gpus", "from 0 to 1"]),
        ("space=[{label: a, passes: 5}, {label: b, passes: 9}]", ["'b' is the same configuration as 'a'"]),
        ("resources.memory=4", ["resources.memory", "4GiB"]),
        ("resources.memory=lots", ["resources.memory", "lots"]),
        ("resources.wait=0", ["resources.wait", "greater than 0"]),
        ("serch.trials=3", ["serch", "'search'"]),
        ("space.dropuot=0.1", ["space.dropuot", "'dropout'"]),
        ("space.method=mc_droput", ["space.method", "'mc_dropout'"]),
        ("space.dropout=1.5", ["space.dropout", "1.5"]),
        ("space.dropout={low: 0.5, high: 0.1}", ["space.dropout", "above"]),
        ("space.dropout={low: 0.1, hihg: 0.5}", ["space.dropout.hihg", "'high'"]),
        ("space.method=nowhere:thing", ["space.method", "nowhere"]),
        ("data.table=case.csv", ["data.table", "'cases.csv'"]),
        ("data.target=outcom", ["data.target", "'outcome'"]),
        ("data.positive=c", ["data.positive", "a, b"]),
        ("data.pca=5", ["data.pca", "1 features"]),
        ("search.require=[usen>=80]", ["search.require", "0.8"]),
        ("search.objective=uac", ["search.objective", "'uacc'"]),
        ("search.time_budget=soon", ["search.time_budget", "45m"]),
        ("thresholds=[30]", ["thresholds", "above 1"]),
        ("seeds=1000000", ["seeds", "10000"]),
        ("name=../elsewhere", ["name", "folder"]),
        ("tracking.uri=./mlruns", ["tracking.uri", "sqlite"]),
    ],
)
def test_a_mistake_is_refused_before_anything_is_made(sweep, change, words):
    status, out, err = command("run", sweep, "--set", change)
    assert (status, out) == (2, "")
    assert all(word in err for word in words), err
    assert not (sweep.parent / "runs").exists()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n# A comment\n{CLEAN}search:\n  # trials: 3\n".encode(),
        CLEAN.replace("1e-3", "0.001").encode(),
    ],
)
def test_everyday_forms_of_a_file_mean_the_same(sweep, content):
    expected = load_sweep(sweep)
    sweep.write_bytes(content)
    assert load_sweep(sweep).spec == expected.spec
    assert expected.space.grid()[0]["learning_rate"] == 0.001


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("  ", "\t"), "spaces, not tabs"),
        (CLEAN + "name: again\n", "duplicate key"),
        ("", "not a sweep file"),
        ("# " + "x" * 300_000, "larger than"),
        ("a: &a [*a]", "more than"),
        (CLEAN + "  epochs: {low: 1, high: 50000}\nsearch: {sampler: grid}", "limit is 10,000"),
    ],
    ids=["tabs", "twice", "empty", "huge", "endless", "grid"],
)
def test_a_file_that_cannot_be_meant_is_explained(sweep, content, message):
    sweep.write_text(content)
    with pytest.raises(InputError, match=message):
        load_sweep(sweep)


def test_paths_are_relative_to_the_file_but_those_on_the_command_line_to_here(sweep, monkeypatch):
    monkeypatch.chdir(sweep.parent.parent)
    assert load_sweep(sweep).spec.data.table == sweep.parent / "cases.csv"
    assert load_sweep(sweep, changes=["data.table=x.csv"]).spec.data.table == sweep.parent.parent / "x.csv"


def test_a_change_reaches_every_entry_of_a_list():
    assert {params["epochs"] for params in load_sweep("ua-moons-low", changes=["space.epochs=2"]).space.grid()} == {2}


@pytest.mark.parametrize(
    "path", [*map(presets.path, presets.names()), ROOT / "examples" / "own-code.yaml"], ids=lambda path: path.stem
)
def test_presets_and_examples_load_and_fit_the_schema(path):
    assert load_sweep(path).spec.name == path.stem
    jsonschema.validate(YAML(typ="safe", pure=True).load(path), json_schema())


@pytest.mark.parametrize("space", [{"dropuot": 0.1}, {"dropout": 1.5}, {"method": ["plane"]}])
def test_the_schema_refuses_mistakes(space):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"name": "x", "data": {"builtin": "moons"}, "space": space}, json_schema())
