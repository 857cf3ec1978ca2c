"""A model is the one that was exported, or it is refused."""

import errno
import json
import os
import resource
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd
import pytest

import sweeps
from sweeps.export.packaging import require_room
from tests.support import ROOT, command, run_here, visits
from uqtrain import InputError, Model, plugins
from uqtrain.model_folder import replacing_model

RELEASED = ROOT / "tests" / "fixtures" / "format-2" / "model"
CASES = visits(40, seed=1)
OWN = """
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

def boosted():
    return Wrapped()

class Wrapped(LogisticRegression):
    def fit(self, X, y):
        import my_whole_helper
        from lightgbm import LGBMClassifier
        self.inner_ = LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1).fit(X, y)
        self.classes_ = self.inner_.classes_
        return self

    def predict_proba(self, X):
        return self.inner_.predict_proba(X)

def with_a_lambda():
    return make_pipeline(FunctionTransformer(lambda rows: rows), LogisticRegression())

SHIFT = []

class Forgetful(LogisticRegression):
    def fit(self, X, y):
        SHIFT.append(self)
        return super().fit(X, y)

    def predict_proba(self, X):
        return super().predict_proba(X + (self in SHIFT))
"""


def swept(folder, methods):
    visits(200).to_csv(folder / "visits.csv", index=False)
    keys = {"name": "s", "data": {"table": folder / "visits.csv", "group": "patient"}, "seeds": 2}
    space = [{"label": method.rpartition(":")[2], "method": method} for method in methods]
    return sweeps.load(run_here(keys | {"space": space, "search": {"sampler": "grid"}}, folder).folder.path)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return swept(tmp_path_factory.mktemp("runs"), ["logistic"])


@pytest.fixture(scope="module")
def exported(sweep, tmp_path_factory):
    sweep.export(folder := tmp_path_factory.mktemp("exported") / "model")
    return folder


@pytest.fixture
def model(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "model")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def outcome(folder, **models):
    """The name of the table that the folder predicts, or `refused`."""
    try:
        predicted = Model.load(folder).predict(CASES)
    except InputError:
        return "refused"
    return next((name for name, table in models.items() if predicted.equals(table)), "another model")


def test_no_flipped_bit_changes_a_prediction(model):
    rng, expected = np.random.default_rng(0), Model.load(model).predict(CASES)
    code = [
        file for file in sorted((model / "code").rglob("*")) if file.suffix in {".py", ".so"} and file.stat().st_size
    ]
    flips = dict.fromkeys([*sorted(model.glob("*.*")), *rng.choice(code, 10)], 3)
    flips |= {model / "model.json": 300} | dict.fromkeys(model.glob("*.safetensors"), 10)
    for file, times in flips.items():
        whole, found = file.read_bytes(), set()
        for place in rng.integers(len(whole), size=times):
            file.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << rng.integers(8)]) + whole[place + 1 :])
            found.add(outcome(model, same=expected))
        file.write_bytes(whole)
        decides = file.suffix in {".json", ".safetensors", ".py", ".so"}
        assert found == {"refused" if decides else "same"} or (file.suffix, found) == (".json", {"refused", "same"})


@pytest.mark.parametrize("lost", [[], ["checksum"], ["checksum", "files"], ["checksum", "files", "parts"]])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_damage_cannot_make_it_pass_as_a_model_without_checksums(model, version, lost):
    keys = json.loads((model / "model.json").read_text()) | {"format": version, "threshold": 0.123}
    (model / "model.json").write_text(json.dumps({key: keys[key] for key in keys if key not in lost}))
    with pytest.raises(InputError, match="is damaged"):
        Model.load(model)


def test_a_released_model_does_not_take_a_later_ones_guard(exported, tmp_path):
    mixed = shutil.copytree(RELEASED, tmp_path / "mixed")
    shutil.copy(exported / "guard.safetensors", mixed)
    with pytest.raises(InputError, match=r"guard\.safetensors is damaged: it is of a later model"):
        Model.load(mixed)


def test_what_people_do_to_a_folder_is_no_damage(model):
    expected = Model.load(model).predict(CASES)
    for file in [model / "model.json", *model.rglob("*.py")]:
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    (model / "README.md").write_text("Our own card.")
    assert outcome(model, same=expected) == "same"
    shutil.rmtree(model / "code")
    assert outcome(model, same=expected) == "same"


def test_every_way_of_loading_names_the_damaged_file(model, tmp_path, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.setattr(sys, "path", [*sys.path])
    CASES.to_csv(cases := tmp_path / "cases.csv", index=False)
    file = model / "code" / "uqtrain" / "tasks.py"
    file.write_text("x" + file.read_text())
    script = [sys.executable, model / "predict.py", cases, "--csv", tmp_path / "out.csv"]
    alone = subprocess.run(script, capture_output=True, text=True)
    for status, message in [
        (alone.returncode, alone.stderr),
        command("predict", model, cases, "--csv", tmp_path / "out.csv")[::2],
        command("adapt", model, cases, "--out", tmp_path / "adapted")[::2],
    ]:
        assert (status, f"Error: {file} is damaged" in message) == (2, True)
    with pytest.raises(InputError, match=r"tasks\.py is damaged"):
        mlflow.pyfunc.load_model(str(model))
    assert {path.name for path in tmp_path.iterdir()} == {"model", "cases.csv"}


def before_each_step(monkeypatch, action):
    """The steps are all that can change a folder's names, besides the making of a new file or folder."""
    for name in ("replace", "rename", "rmdir"):
        step = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *given, step=step, **more: (action(), step(*given, **more))[1])


@pytest.mark.parametrize(("verb", "is_released"), [("export", False), ("export", True), ("adapt", False)])
def test_a_kill_at_any_step_leaves_the_old_model_the_new_one_or_a_refusal(
    sweep, exported, tmp_path, monkeypatch, verb, is_released
):
    out = shutil.copytree(RELEASED if is_released else exported, tmp_path / "model")
    own = [out / "predicted.csv", out / "code" / "ours.py"]
    (out / "code").mkdir(exist_ok=True)
    for file in own:
        file.write_text("mine")
    old, left = Model.load(out).predict(CASES), []

    def as_a_kill_leaves_it():
        names = sorted(path.stat().st_ino for path in [*out.iterdir(), *(out / "code").iterdir()])
        if not left or names != left[-1][0]:
            left.append((names, shutil.copytree(out, tmp_path / str(len(left)), copy_function=os.link)))

    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path])
        before_each_step(patch, as_a_kill_leaves_it)
        if verb == "export":
            sweep.export(out, seed=1, guard=False, force=True)
        else:
            sweeps.adapt(exported, visits(60, seed=2), out, force=True, quiet=True)
    new = Model.load(out)
    found = [outcome(folder, old=old, new=new.predict(CASES)) for _, folder in left]
    assert list(dict.fromkeys(found)) == ["old", "refused", "new"]
    assert len(found) > 10
    assert (out / "guard.safetensors").exists() == (verb == "adapt")
    for folder, state in zip([folder for _, folder in left], found, strict=True):
        assert all((folder / file.relative_to(out)).read_text() == "mine" for file in own)
        if state == "new":
            assert (folder / "README.md").read_text() == (out / "README.md").read_text()
        require_room(folder, force=True)
    cut_off = left[found.index("refused") + 3][1]
    with pytest.raises(InputError, match="write the model again with `force=True`"):
        Model.load(cut_off)
    sweep.export(cut_off, force=True)
    assert outcome(cut_off, again=Model.load(exported).predict(CASES)) == "again"
    assert not list(cut_off.glob(".*"))


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_an_error_at_any_move_leaves_the_old_model(tmp_path, monkeypatch, error):
    out = shutil.copytree(RELEASED, tmp_path / "model")
    before, move = contents(out), os.replace
    for failing in count():
        moves = count()

        def failing_move(*paths, moves=moves, failing=failing):
            if next(moves) == failing:
                raise error
            move(*paths)

        monkeypatch.setattr(os, "replace", failing_move)
        try:
            with replacing_model(out) as new:
                for name in ("model.json", "weights.safetensors", "README.md"):
                    (new / name).write_text("new")
            break
        except type(error):
            assert contents(out) == before
    assert (failing, (out / "model.json").read_text()) == (6, "new")


def test_a_write_that_finds_no_room_leaves_the_old_model(sweep, model):
    before, limits = contents(model), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        with pytest.raises(OSError, match="Is the disk full"):
            sweep.export(model, seed=1, force=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(model) == before


def test_saving_replaces_a_model_and_leaves_other_files(model):
    replace(Model.load(model), guard=None, threshold=0.25).save(model)
    assert (Model.load(model).threshold, (model / "guard.safetensors").exists()) == (0.25, False)
    assert (model / "code" / "uqtrain" / "model.py").exists()


def test_a_model_of_ones_own_classifier_is_exported_only_if_it_opens_and_predicts_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (module := tmp_path / "my_whole.py").write_text(OWN)
    (tmp_path / "my_whole_helper.py").touch()
    plugins.look_in(tmp_path)
    sweep = swept(tmp_path, [f"my_whole:{name}" for name in ("boosted", "with_a_lambda", "Forgetful")])
    with pytest.warns(UserWarning, match=r"imports my_whole_helper\.py, which is not copied"):
        sweep.export(out := tmp_path / "model", config="boosted")
    stored, before = sweep.predictions("boosted"), contents(out)
    predicted = Model.load(out).predict(pd.read_csv(tmp_path / "visits.csv")).iloc[stored["id"].astype(int)]
    np.testing.assert_allclose(predicted["p_ill"], stored["p_ill"], atol=1e-6)
    assert "lightgbm==" in (out / "requirements-predict.txt").read_text()

    for config, cause in {"with_a_lambda": "fails when it is opened again", "Forgetful": "predicts otherwise"}.items():
        refused = command("export", sweep.folder, "--out", out, "--config", config, "--force")
        assert (refused.status, cause in refused.err) == (2, True), refused.err
    assert contents(out) == before

    module.write_text(module.read_text().replace("n_estimators=3", "n_estimators=4"))
    with pytest.warns(UserWarning, match="my_whole is taken from .* has changed since the model was exported"):
        Model.load(out)
