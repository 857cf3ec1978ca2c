import json
import subprocess

import pytest

from sweeps.definition.inputs import Inputs
from sweeps.definition.needs import Needs
from sweeps.definition.reading import read_dataset
from sweeps.definition.sweep_file import load_sweep
from tests.support import command, require_namespaces, run_here

KEYS = {"name": "s", "data": {"builtin": "digits", "pca": 10}, "seeds": 6, "search": {"sampler": "grid"}}


def test_the_estimate_of_disk_is_near_what_is_written(tmp_path):
    keys = KEYS | {"space": {"hidden": [4], "epochs": [1, 2, 3]}}
    sweep = load_sweep(keys)
    needs = Needs.of(sweep, Inputs(sweep.spec, read_dataset(sweep.spec, None)))
    written = sum(file.stat().st_size for file in run_here(keys, tmp_path).folder.path.rglob("*.safetensors"))
    assert 0.9 * written < needs.least_disk == needs.most_disk <= written


@pytest.mark.parametrize("verb", ["check", "run"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"space": {"method": "ensemble", "hidden": [65536, 65536], "members": 1000}}, "members 1000"),
        ({"space": {"method": "flipout", "hidden": [8192, 8192], "passes": 10000}}, "passes 10000"),
        ({"space": {"hidden": [[8], [8192, 8192]]}, "resources": {"memory": "512MiB"}}, "hidden [8192, 8192]"),
    ],
)
def test_a_seed_that_cannot_fit_in_memory_is_refused_before_anything_starts(tmp_path, verb, change, words):
    (tmp_path / "sweep.yaml").write_text(json.dumps(KEYS | change))
    status, _, err = command(verb, tmp_path / "sweep.yaml", "--runs", tmp_path / "runs")
    assert (status, words in err, "of memory" in err, (tmp_path / "runs").exists()) == (2, True, True, False)


def test_a_sweep_that_cannot_fit_on_the_disk_is_refused_and_one_that_may_not_gets_a_note(tmp_path):
    require_namespaces()
    (runs := tmp_path / "runs").mkdir()
    keys = KEYS | {"seeds": 100, "space": {"dropout": {"low": 0, "high": 0.9}}, "search": {"trials": 30}}
    (tmp_path / "sweep.yaml").write_text(json.dumps(keys))
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=50m", "tmpfs", runs], check=True)
    try:
        doubtful = command("check", tmp_path / "sweep.yaml", "--runs", runs)
        assert (doubtful.status, "If racing stops little" in doubtful.out) == (0, True)
        refused = command("run", tmp_path / "sweep.yaml", "--runs", runs, "--set", "search.race=false")
        assert (refused.status, "more of disk" in refused.err, list(runs.iterdir())) == (2, True, [])
    finally:
        subprocess.run(["umount", "--lazy", runs], check=True)
