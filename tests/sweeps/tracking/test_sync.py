import json
import math
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import alembic.command
import numpy as np
import pandas as pd
import pytest
import sqlalchemy
from mlflow import MlflowClient
from mlflow.store.db.utils import _get_alembic_config
from mlflow.tracking._tracking_service.utils import _tracking_store_registry

import sweeps
from sweeps.credentials import redact
from sweeps.evaluation.results import Results
from sweeps.selection.choice import choose
from sweeps.store.folder import SweepFolder
from sweeps.tracking.address import TrackingAddress
from sweeps.tracking.files import write_summary
from sweeps.tracking.runs import Runs
from sweeps.tracking.sync import prepare, sync
from sweeps.tracking.view import VIEW_TAG
from tests.support import ROOT, command, mlflow_runs, run_here
from uqtrain.data.dataset import Dataset

KEYS = {"name": "s", "data": {"builtin": "moons"}, "seeds": 3, "search": {"sampler": "grid"}}
SPACE = {"hidden": [8], "epochs": 4}
NOTE = "mlflow.note.content"


def synced(results):
    address = TrackingAddress.embedded(results.folder.path.parent)
    sync(results.folder, address)
    return mlflow_runs(address.uri, results.spec.name)


def attached_reports(client, found):
    """Each one's text, by its run's name."""
    holders = [run for run in found if client.list_artifacts(run.info.run_id, "report")]
    pages = {run.info.run_name: client.download_artifacts(run.info.run_id, "report/index.html") for run in holders}
    return {name: Path(page).read_text() for name, page in pages.items()}


@pytest.fixture
def rename_table(runs):
    """As a later MLflow might: the store loses the name, and MLflow's own statements have the new one."""
    renamed = []

    def translate(connection, cursor, statement, parameters, *_):
        for table in renamed:
            statement = re.sub(rf"\b{table}\b", f"later_{table}", statement)
        return statement, parameters

    def rename(table):
        uri = TrackingAddress.embedded(runs).uri
        MlflowClient(uri, uri).search_registered_models()  # MLflow looks for its tables once.
        with closing(sqlite3.connect(runs / "mlflow.db")) as store:
            store.execute(f"ALTER TABLE {table} RENAME TO later_{table}")
        renamed.append(table)

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", translate, retval=True)
    yield rename
    sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", translate)


def test_each_configuration_is_a_run_with_its_figures_and_only_the_winner_shows_test(runs):
    results = run_here(KEYS | {"space": SPACE | {"learning_rate": [0.001, 0.05, 1e12]}}, runs)
    client, found = synced(results)
    best = sweeps.load(results.folder.path).best()
    assert sorted(run.info.status for run in found) == ["FAILED", "FINISHED", "FINISHED"]
    assert sum("diverged" in run.data.tags.get("cause", "") for run in found) == 1
    (winner,) = [run for run in found if "test.uacc" in run.data.metrics]
    assert [run for run in found if "winner" in run.data.tags] == [winner]
    assert (winner.info.run_name, winner.data.params["learning_rate"]) == ("plain learning_rate=0.05", "0.05")
    assert winner.data.metrics["threshold"] == best["threshold"]
    for split, prefix in ("validation", "val"), ("test", "test"):
        logged = [winner.data.metrics[f"{prefix}.usen{part}"] for part in ("", ".std", ".low", ".high")]
        assert logged == pytest.approx([best[split]["usen"][part] for part in ("mean", "std", "low", "high")])
    assert [m.step for m in client.get_metric_history(winner.info.run_id, "seed.tu")] == [0, 1, 2]
    assert len(client.get_metric_history(winner.info.run_id, "loss.validation")) == 4
    assert {"data.fingerprint", "version.torch", "device"} <= winner.data.tags.keys()
    assert {"uncertainty_confusion_matrix.png", "summary.csv"} <= {
        a.path for a in client.list_artifacts(winner.info.run_id)
    }
    assert {path.name for path in runs.parent.iterdir()} == {runs.name}


@pytest.mark.parametrize("knows_the_tables", [True, False], ids=["erasing", "with a table gone"])
def test_extending_updates_runs_in_place_and_moves_the_winner(runs, knows_the_tables, rename_table):
    if not knows_the_tables:
        rename_table("latest_metrics")
    first = run_here(KEYS | {"space": SPACE | {"learning_rate": [0.001, 0.002]}}, runs)
    page = sweeps.load(first.folder.path).report() if knows_the_tables else None
    client, before = synced(first)
    assert len(attached_reports(client, before)) == knows_the_tables
    (former_winner,) = [run.info.run_id for run in before if "winner" in run.data.tags]
    results = run_here(KEYS | {"space": SPACE | {"learning_rate": [0.001, 0.002, 0.05]}, "seeds": 5}, runs)
    synced(results)
    client, after = synced(results)
    assert len(after) == 3
    assert {run.info.run_id for run in before} < {run.info.run_id for run in after}
    assert sorted(run.data.metrics["rank"] for run in after) == [1, 2, 3]
    if page:
        assert attached_reports(client, after) == {"plain learning_rate=0.05": page.read_text()}
        assert "plain learning_rate=0.05" in page.read_text()
    for run in after:
        is_winner = run.data.params["learning_rate"] == "0.05"
        assert ("winner" in run.data.tags, not math.isnan(run.data.metrics.get("test.uacc", math.nan))) == (
            is_winner,
            is_winner,
        )
        has_won = is_winner or run.info.run_id == former_winner
        assert ("test.uacc" in run.data.metrics) == (is_winner if knows_the_tables else has_won)
        summary = pd.read_csv(Path(client.download_artifacts(run.info.run_id, "summary.csv", str(runs))))
        assert set(summary["split"]) == ({"validation", "test"} if is_winner else {"validation"})
        by_seed = client.get_metric_history(run.info.run_id, "seed.uacc")
        if not knows_the_tables:  # The client cannot erase, so the latest value of a step stands.
            by_seed = {metric.step: metric for metric in sorted(by_seed, key=lambda metric: metric.timestamp)}
            by_seed = [by_seed[step] for step in sorted(by_seed)]
        assert [metric.step for metric in by_seed] == [0, 1, 2, 3, 4]
        assert math.isclose(run.data.metrics["val.uacc"], sum(metric.value for metric in by_seed) / 5)


def test_runs_are_ranked_as_on_the_leaderboard_say_why_they_cannot_win_and_leaders_have_more(runs, monkeypatch):
    monkeypatch.setattr("sweeps.tracking.sync._LEADERS", 1)
    keys = KEYS | {"space": SPACE | {"learning_rate": [1e-5, 0.05, 0.1, 1e12]}, "seeds": 2}
    run_here(keys | {"space": SPACE | {"learning_rate": 0.2}}, runs)
    results = run_here(keys | {"seeds": 3, "search": {"sampler": "grid", "race": False}}, runs)
    client, found = synced(results)
    by_rate = {float(run.data.params["learning_rate"]): run.data for run in found}
    assert by_rate[1e12].tags["eligible"] == "no: diverged"
    assert by_rate[1e-5].tags["eligible"] == "no: misses accuracy within 0.02 of the best"
    assert by_rate[0.2].tags["eligible"] == "no: left the space at 2 of 3 seeds"
    ranked = client.search_runs([found[0].info.experiment_id], order_by=["metrics.rank"])
    assert [run.data.tags["config_id"] for run in ranked[:4]] == [*sweeps.load(results.folder.path).leaderboard()["id"]]
    winner, second, *_ = ranked
    assert (winner.data.tags["winner"], winner.data.tags["eligible"]) == ("true", "yes")
    assert min(second.data.metrics) == "compare/val.accuracy"
    assert {"val.ece", "val.uacc.low", "seed.usen"} <= second.data.metrics.keys()
    for run in winner, second:
        files = {file.path for file in client.list_artifacts(run.info.run_id)}
        assert ("seed.ece" in run.data.metrics) == ("summary.csv" in files) == (run is winner)
    pictures = {
        Path(client.download_artifacts(run.info.run_id, "uncertainty_confusion_matrix.png")).read_bytes(): tuple(
            run.data.metrics[f"val.{cell}"] for cell in ("tc", "tu", "fc", "fu")
        )
        for run in ranked[:4]
    }
    assert len(set(pictures.values())) == len(pictures) > 2


def test_a_seed_without_errors_does_not_hide_the_others_usen(runs):
    def run(seeds):
        labels = np.arange(100) % 2  # Only four rows look like the other class, so some validation sets have no error.
        dataset = Dataset.from_arrays(
            np.random.default_rng(0).normal(labels ^ (np.arange(100) < 4), 0.05)[:, None], labels
        )
        return run_here(KEYS | {"data": {}, "seeds": seeds, "space": {"method": "logistic"}}, runs, dataset)

    by_seed = choose(run(8)).winner.values("usen")
    by_seed = by_seed[: np.flatnonzero(np.isnan(by_seed))[-1] + 1]
    results = run(len(by_seed))
    client, (run,) = synced(results)
    history = client.get_metric_history(run.info.run_id, "seed.usen")
    assert {point.step: point.value for point in history} == pd.Series(by_seed).dropna().to_dict()
    assert not math.isnan(run.data.metrics["seed.usen"])


def test_a_report_by_other_rules_is_not_attached_and_displaces_nothing(runs):
    results = run_here(KEYS | {"space": SPACE}, runs)
    sweep = sweeps.load(results.folder.path)
    own = sweep.report().read_text()
    synced(results)
    page = sweep.report(refer=0.3)
    assert attached_reports(*synced(results)) == {"plain": own}
    assert "at most 30% referred" in page.read_text()


def test_the_summary_stays_small_with_many_classes_and_thresholds_and_has_the_chosen_one(tmp_path):
    labels = np.arange(900) % 30
    dataset = Dataset.from_arrays(np.random.default_rng(0).normal(np.eye(30)[labels], 0.3), labels)
    keys = KEYS | {"data": {}, "space": SPACE, "seeds": 2, "thresholds": np.linspace(0.01, 1, 100).round(2).tolist()}
    winner = choose(run_here(keys, tmp_path, dataset)).winner
    write_summary(winner, tmp_path, with_test=True)
    summary = pd.read_csv(tmp_path / "summary.csv").set_index(["split", "task", "threshold"])
    assert (len(summary.groupby("task")), len(summary) <= 600) == (31, True)
    assert summary["uacc"]["test", "all", winner.threshold] == pytest.approx(winner.values("uacc", "test").mean())


def test_a_sync_that_was_cut_off_is_completed_without_duplicates(runs):
    results = run_here(KEYS | {"space": SPACE}, runs)
    client, (run,) = synced(results)
    client.delete_tag(run.info.run_id, "uqsweep.synced")
    client.update_run(run.info.run_id, "RUNNING")
    client, (again,) = synced(results)
    assert (again.info.run_id, again.info.status) == (run.info.run_id, "FINISHED")
    assert len(client.get_metric_history(run.info.run_id, "seed.uacc")) == 3


def test_a_deleted_experiment_a_replaced_sweep_and_a_moved_folder_all_recover(runs):
    results = run_here(KEYS | {"space": SPACE}, runs)
    client, (run,) = synced(results)
    client.delete_experiment(run.info.experiment_id)
    assert [again.info.run_id for again in synced(results)[1]] == [run.info.run_id]

    shutil.rmtree(results.folder.path)
    assert [r.data.params["epochs"] for r in synced(run_here(KEYS | {"space": SPACE | {"epochs": 2}}, runs))[1]] == [
        "2"
    ]

    moved = runs.rename(runs.with_name("moved"))
    sync(SweepFolder(moved / "s"), TrackingAddress.embedded(moved))
    client, (run,) = mlflow_runs(TrackingAddress.embedded(moved).uri, "s")
    assert client.list_artifacts(run.info.run_id)
    assert not runs.exists()


def test_a_deleted_run_comes_back_and_one_that_was_made_in_its_place_is_no_second_winner(runs):
    results = run_here(KEYS | {"space": SPACE}, runs)
    client, (run,) = synced(results)
    client.delete_run(run.info.run_id)
    assert [again.info.run_id for again in synced(results)[1]] == [run.info.run_id]

    second = client.create_run(run.info.experiment_id, tags=run.data.tags).info.run_id  # As an earlier release did.
    client.log_metric(second, "rank", 1)
    assert [again.info.run_id for again in synced(results)[1] if "winner" in again.data.tags] == [run.info.run_id]
    left = client.get_run(second).data
    assert not {"rank", NOTE, "warnings"} & {*left.metrics, *left.tags}


def test_every_word_of_a_name_finds_its_run_and_the_varied_settings_come_first(runs):
    space = {"method": ["plain", "ensemble"], "hidden": [[4], [4, 2]], "beta": [0, 1], "members": 2, "epochs": 1}
    results = run_here(KEYS | {"space": space, "seeds": 1, "baselines": ["logistic"]}, runs)
    client, found = synced(results)
    experiment = found[0].info.experiment_id
    for run in found:
        named = re.findall(r" (\w+)=(.+?)(?= \w+=|$)", run.info.run_name)
        search = " and ".join(
            f'params.{key} = "{value}"' for key, value in [("method", run.data.tags["label"]), *named]
        )
        assert [each.info.run_id for each in client.search_runs([experiment], search)] == [run.info.run_id]
    by_name = {run.info.run_name: run.data.params for run in found}
    plain = by_name["plain hidden=[4, 2] beta=1.0"]
    assert (plain["beta"], plain["members"], by_name["logistic"]["Varied/beta"]) == ("1.0", "1", "n/a")
    varied = ["beta", "hidden", "members", "method"]
    assert sorted(plain)[:5] == [*(f"Varied/{name}" for name in varied), "alpha"]
    columns = json.loads(client.get_experiment(experiment).tags[VIEW_TAG])["selectedColumns"]
    assert sorted(each for each in columns if each.startswith("params.")) == [f"params.`{name}`" for name in varied]


def test_the_verdict_follows_the_winner_and_what_users_wrote_stays(runs):
    def notes(results):
        client, found = synced(results)
        experiment = client.get_experiment(found[0].info.experiment_id)
        return experiment.tags[NOTE], {run.data.params["learning_rate"]: run.data.tags.get(NOTE) for run in found}

    first = run_here(KEYS | {"space": SPACE | {"learning_rate": [0.001, 0.002]}}, runs)
    above, by_rate = notes(first)
    assert by_rate["0.001"] is None
    assert all(
        re.match(r"\*\*(Choose|The best is) plain", text) and "**Rule:**" in text for text in (above, by_rate["0.002"])
    )
    client, found = synced(first)
    (winner,) = [run.info for run in found if "winner" in run.data.tags]
    client.set_tag(winner.run_id, NOTE, f"Seen by Ann.\n\n{by_rate['0.002']}\n\nAsk Bob.")
    client.set_experiment_tag(winner.experiment_id, NOTE, "Our pilot study")

    above, by_rate = notes(run_here(KEYS | {"space": SPACE | {"learning_rate": [0.001, 0.002, 0.05]}}, runs))
    assert above == "Our pilot study"
    assert re.sub("<!--.*-->", "", by_rate["0.002"]).split() == ["Seen", "by", "Ann.", "Ask", "Bob."]
    assert by_rate["0.05"].startswith("**Choose plain")


def test_a_released_folders_outside_results_reach_their_run(runs):
    folder = shutil.copytree(ROOT / "tests" / "fixtures" / "format-2" / "table", runs / "table")
    record = json.loads((folder / "outside" / "again.json").read_bytes())
    client, found = synced(Results.open(folder))
    (run,) = [run for run in found if run.data.tags["config_id"] == record["config_id"]]
    assert run.data.metrics["outside.again.accuracy"] == record["metrics"]["accuracy"]["mean"]
    assert "again" in run.data.tags[NOTE]
    assert "outside.csv" in {file.path for file in client.list_artifacts(run.info.run_id)}


def test_a_folder_whose_paths_cannot_be_followed_gets_a_new_experiment(runs, rename_table):
    elsewhere = run_here(KEYS | {"space": SPACE}, runs.with_name("elsewhere"))
    _, (before,) = synced(elsewhere)
    shutil.copytree(elsewhere.folder.path.parent, runs, dirs_exist_ok=True)
    shutil.rmtree(elsewhere.folder.path.parent)
    rename_table("model_versions")
    sync(SweepFolder(runs / "s"), address := TrackingAddress.embedded(runs))
    client, (run,) = mlflow_runs(address.uri, "s")
    assert run.info.experiment_id != before.info.experiment_id
    assert client.list_artifacts(run.info.run_id)
    assert client.get_run(before.info.run_id).info.artifact_uri == before.info.artifact_uri


def test_stale_files_stay_where_mlflow_has_no_way_to_delete_them(empty_store, tmp_path, monkeypatch):
    client = MlflowClient(f"sqlite:///{shutil.copy(empty_store, tmp_path)}")
    stored = Runs(client, client.create_experiment("s", str(tmp_path / "files")), None)
    run = stored.create("c")
    for name in "first.txt", "second.txt":
        client.log_text(run.id, "stale", name)
    stored.remove_files(run, ["first.txt"])
    with monkeypatch.context() as patch:
        patch.delattr("mlflow.store.artifact.artifact_repository_registry.get_artifact_repository")
        stored.remove_files(run, ["second.txt"])
    assert [file.path for file in client.list_artifacts(run.id)] == ["second.txt"]


def test_a_parameter_that_was_stored_in_other_words_does_not_stop_a_sync(runs):
    results = run_here(KEYS | {"space": SPACE}, runs)
    prepare(results.folder.path, address := TrackingAddress.embedded(runs))
    client = MlflowClient(address.uri)
    experiment, tags = client.get_experiment_by_name("s").experiment_id, {"config_id": results.configurations[0].id}
    client.log_param(client.create_run(experiment, tags=tags).info.run_id, "hidden", "8 units")
    (run,) = synced(results)[1]
    assert (run.data.params["hidden"], run.data.params["epochs"], run.data.metrics["seeds"]) == ("8 units", "4", 3)


def test_a_fixed_comparison_shows_every_test_figure_and_users_names_stay_text(oddly_named, runs):
    assert command("sync", shutil.copytree(oddly_named.folder.path, runs / "odd")).status == 0
    client, found = mlflow_runs(TrackingAddress.embedded(runs).uri, "odd")
    assert {run.info.run_name for run in found if "test.uacc" in run.data.metrics} == {"<i>dnn</i>", "=mc"}
    summary = pd.read_csv(Path(client.download_artifacts(found[0].info.run_id, "summary.csv", str(runs))))
    assert set(summary["task"]) == {"all", "<b>x</b>", "'=1+1", "a_b & c (%)"}


def test_a_copy_beside_its_original_changes_none_of_its_runs(runs):
    original = run_here(KEYS | {"space": SPACE}, runs)
    client, (run,) = synced(original)
    for tag in ("uqsweep.folder", "uqsweep.inode"):  # As the first release left it.
        client.delete_experiment_tag(run.info.experiment_id, tag)
    assert command("sync", shutil.copytree(original.folder.path, runs / "copy")).status == 0
    copy = run_here(KEYS | {"name": "copy", "space": SPACE, "seeds": 5}, runs)
    assert command("sync", copy.folder.path).status == 0

    (again,) = synced(original)[1]
    assert (again.info.run_id, again.data.metrics["seeds"]) == (run.info.run_id, 3)
    assert [r.data.metrics["seeds"] for r in mlflow_runs(TrackingAddress.embedded(runs).uri, "s (2)")[1]] == [5]


def from_an_earlier_mlflow(file):
    alembic.command.downgrade(_get_alembic_config(f"sqlite:///{file}"), "-1")


def from_a_later_mlflow(file):
    with closing(sqlite3.connect(file)) as store, store:
        store.execute("UPDATE alembic_version SET version_num = 'f00d'")


@pytest.mark.parametrize(
    ("spoil", "fault", "keeps_notes"),
    [
        (from_an_earlier_mlflow, None, True),  # MLflow refuses it only if it lacks no table, and else upgrades it.
        (from_a_later_mlflow, "another version of MLflow", False),
        (lambda file: file.write_bytes(file.read_bytes()[:100_000]), "is damaged", False),
        (lambda file: file.write_bytes(b"not a database" * 100), "is damaged", False),
    ],
    ids=["earlier", "later", "cut", "overwritten"],
)
def test_the_one_command_that_a_broken_store_names_mends_it(tmp_path, empty_store, spoil, fault, keeps_notes):
    file = Path(shutil.copy(empty_store, tmp_path))
    first, second = (run_here(KEYS | {"name": name, "space": SPACE}, tmp_path) for name in ("first", "second"))
    synced(second)
    client, (run,) = synced(first)
    client.set_tag(run.info.run_id, "mlflow.note.content", "Ask the radiologist")
    spoil(file)
    _tracking_store_registry._get_store_with_resolved_uri.cache_clear()  # A process checks a store's version once.
    spoilt = file.read_bytes()

    cure = ["sync", first.folder.path, "--repair"]
    if fault:
        refused = command("sync", first.folder.path)
        assert (refused.status, fault in refused.err) == (1, True), refused.err
        cure = refused.err.partition("run `uqsweep ")[2].partition("`")[0].split()
    mended = command(*cure)
    assert mended.status == 0, mended.err
    (run,), (other,) = (mlflow_runs(f"sqlite:///{file}", name)[1] for name in ("first", "second"))
    assert run.data.metrics["seeds"] == other.data.metrics["seeds"] == 3
    assert (run.data.tags["mlflow.note.content"] == "Ask the radiologist") == keeps_notes
    (kept,) = tmp_path.glob("mlflow.*.db")
    assert (str(kept) in mended.out, kept.read_bytes() == spoilt) == (True, True)


def without_the_newest_tables(file):
    """An MLflow so much earlier that this one would migrate its database unasked."""
    with closing(sqlite3.connect(file)) as store:
        (tables,) = store.execute(count := "SELECT count(*) FROM sqlite_master WHERE type = 'table'")
        while store.execute(count).fetchall() == [tables]:
            from_an_earlier_mlflow(file)


@pytest.mark.parametrize("change", [without_the_newest_tables, from_a_later_mlflow])
def test_a_teams_database_of_another_version_is_refused_and_left_as_it_is(searched, tmp_path, empty_store, change):
    change(file := Path(shutil.copy(empty_store, tmp_path / "team.db")))
    before = file.read_bytes()
    refused = command("sync", searched.folder.path, "--uri", f"sqlite:///{file}")
    assert (refused.status, f"`mlflow db upgrade sqlite:///{file}`" in refused.err) == (1, True), refused.err
    assert file.read_bytes() == before


@pytest.mark.parametrize("uri", ["databricks", "databricks://team", "https://t:k@dbc-1.cloud.databricks.com/"])
def test_databricks_is_refused_by_name_before_any_work(uri, tmp_path):
    refused = command("run", "quickstart", "--runs", tmp_path, "--set", f"tracking.uri={uri}")
    assert (refused.status, "Databricks" in refused.err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize("uri", ["http://ann:s3cr%40t@host/x", "postgresql://ann@host/db?password=s3cr%40t"])
def test_secrets_are_kept_out_of_text(uri, tmp_path):
    address = TrackingAddress.choose(tmp_path, uri)
    assert "s3cr" not in f"{address} {address!r} {redact(f'{uri} refused s3cr@t', uri)}"
    assert "host" in str(address)


def test_a_run_that_was_raced_out_has_its_figures_but_no_charts(runs):
    space = SPACE | {"learning_rate": [1e-5, 0.05]}
    client, found = synced(run_here(KEYS | {"space": space, "seeds": 20, "search": {"trials": 2}}, runs))
    files = {run.data.tags["state"]: {file.path for file in client.list_artifacts(run.info.run_id)} for run in found}
    assert files["finished"] - files["raced_out"] == {"thresholds.png", "entropy.png"}
    assert all("val.ece.low" in run.data.metrics for run in found)


def test_a_sweep_that_was_loaded_before_an_extension_syncs_what_the_folder_holds(runs):
    earlier = sweeps.load(run_here(KEYS | {"space": SPACE}, runs).folder.path)
    run_here(KEYS | {"space": SPACE, "seeds": 5}, runs)
    earlier.sync()
    _, (run,) = mlflow_runs(TrackingAddress.embedded(runs).uri, "s")
    assert run.data.metrics["seeds"] == 5
