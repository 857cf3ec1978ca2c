"""What the rivals must do beyond the contract of all learners."""

from dataclasses import replace

import numpy as np
import pytest
import skops.io
from safetensors.numpy import load, save
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures

from tests.support import problem_of
from uqtrain import InputError, plugins
from uqtrain.data.builtin import load_builtin
from uqtrain.data.dataset import Dataset
from uqtrain.fitting import fit_seeds, train_block
from uqtrain.learners import get_learner, settings_of
from uqtrain.learners.forest import Trees
from uqtrain.learners.rivals import HeadRows
from uqtrain.uncertainty.scores import SCORES

RNG = np.random.default_rng(0)
CANCER = problem_of(load_builtin("breast_cancer"), [0])
QUICK = {"logistic": {}, "random_forest": {"trees": 40}, "boosting": {}}
plugins.provide(
    {
        "mine:bagged": make_pipeline(
            PolynomialFeatures(1), BaggingClassifier(LogisticRegression(), 4, max_features=0.3)
        ),
        "mine:made": lambda: LogisticRegression(),
        "mine:scaler": PolynomialFeatures(),
    }
)


def outcome_of(problem, method, **params):
    return train_block(problem, settings_of({"method": method, **QUICK.get(method, {}), **params}), [0])[0]


def test_logistic_regression_is_scikit_learns():
    training, outcome = (
        CANCER.training_set(0, without_temperature_rows=False),
        outcome_of(CANCER, "logistic", penalty=4),
    )
    theirs = LogisticRegression(C=1 / 4).fit(training.inputs.astype(float), training.labels)
    inputs = CANCER.splits[0].preprocessor.transform(CANCER.features[outcome.rows])
    np.testing.assert_allclose(outcome.outputs.probabilities, theirs.predict_proba(inputs), atol=1e-6)


def test_trees_as_arrays_predict_what_scikit_learns_do_with_missing_values():
    inputs, labels = RNG.normal(size=(300, 5)).astype(np.float32), RNG.integers(3, size=300)
    inputs[RNG.random(inputs.shape) < 0.2] = np.nan
    forest = RandomForestClassifier(10, min_samples_leaf=3, random_state=0).fit(inputs[:200], labels[:200])
    ours = Trees.of([tree.tree_ for tree in forest.estimators_]).probabilities(inputs)
    np.testing.assert_allclose(ours.mean(0), forest.predict_proba(inputs))


@pytest.mark.parametrize("method", QUICK)
def test_tuning_is_not_fooled_by_a_patients_near_copies(method):
    """The labels are noise, so the honest answer is one half. Tuning by row would learn the patients by heart."""
    patients = np.arange(900) // 10
    features = RNG.normal(size=(90, 40))[patients] + RNG.normal(size=(900, 40)) / 100
    problem = problem_of(Dataset.from_arrays(features, patients % 2, groups=patients), [0])
    by_patient, by_row = outcome_of(problem, method), outcome_of(replace(problem, groups=np.arange(900)), method)
    doubts = [np.abs(each.outputs.probabilities - 0.5).mean() for each in (by_patient, by_row)]
    assert doubts[0] < 0.12
    assert doubts[0] < doubts[1]


@pytest.mark.parametrize("oversampling", ["none", "random", "smote"])
def test_folds_and_bags_keep_patients_whole_and_stay_in_the_training_rows(oversampling):
    groups = RNG.integers(60, size=400)
    dataset = Dataset.from_arrays(
        RNG.normal(size=(400, 3)), groups % 4 == 0, groups=groups, views=np.zeros((400, 1, 3), np.float32)
    )
    problem = problem_of(dataset, [0], oversampling=oversampling)
    rows = HeadRows(problem, 0, 0, problem.splits[0].training_rows(without_temperature_rows=False), np.ones(2), True)
    own, held = set(dataset.groups[rows.rows]), []
    for training, judged in rows.folds(3, RNG):
        trained, held_back = (set(part.groups[part.groups >= 0]) for part in (training, judged))
        assert (trained & held_back, trained | held_back, set(judged.labels)) == (set(), own, {0, 1})
        held += held_back
    assert sorted(held) == sorted(own)
    times = np.bincount(rows.resampled(RNG).rows, minlength=400)
    assert all(len(set(times[dataset.groups == group])) == 1 for group in range(60))


@pytest.mark.parametrize("method", ["random_forest", "boosting"])
def test_trees_learn_from_which_values_are_missing(method):
    if method == "random_forest":  # Older trees never split a column that has just one value besides its gaps.
        pytest.importorskip("sklearn", minversion="1.9")
    labels = np.arange(400) % 2
    features = np.column_stack([np.where(labels, np.nan, 7.0), RNG.normal(size=400)])
    outcome = outcome_of(problem_of(Dataset.from_arrays(features, labels), [0]), method)
    assert (outcome.outputs.probabilities.argmax(1) == labels[outcome.rows]).all()


@pytest.mark.parametrize(
    ("method", "params", "disagrees"),
    [
        ("logistic", {}, False),
        ("logistic", {"members": 3}, True),
        ("random_forest", {}, True),
        ("random_forest", {"calibration": "temperature"}, True),
        ("boosting", {}, True),
        ("mine:made", {}, False),
        ("mine:bagged", {}, True),
        ("sklearn.ensemble:ExtraTreesClassifier", {}, True),
    ],
)
def test_members_give_mutual_information(method, params, disagrees):
    assert (SCORES["mutual_information"](outcome_of(CANCER, method, **params).outputs).max() > 1e-3) == disagrees


@pytest.mark.parametrize("method", [*QUICK, "mine:bagged", "plain"])
def test_balanced_weights_find_more_of_a_rare_class(method):
    labels = np.arange(1500) % 15 == 0
    problem = problem_of(
        Dataset.from_arrays(np.random.default_rng(1).normal(labels[:, None], size=(1500, 4)), labels), [0]
    )
    plain, balanced = (outcome_of(problem, method, class_weight=each) for each in ("none", "balanced"))
    rare = labels[plain.rows]
    assert balanced.outputs.probabilities[rare, 1].mean() > plain.outputs.probabilities[rare, 1].mean() + 0.03


def test_a_temperature_mends_an_underconfident_rival():
    plain, tempered = (outcome_of(CANCER, "logistic", penalty=300, calibration=c) for c in ("none", "temperature"))
    losses = [log_loss(CANCER.labels[each.rows], each.outputs.probabilities) for each in (plain, tempered)]
    assert losses[1] < 0.7 * losses[0]


def test_weights_that_name_other_code_are_refused(tmp_path):
    settings = settings_of({"method": "mine:made"})
    arrays = load(save(next(fit_seeds(CANCER, settings, [0]))[2].arrays()))
    swapped = [make_pipeline(FunctionTransformer(print), LogisticRegression())]
    arrays["0/skops"] = np.frombuffer(skops.io.dumps(swapped), np.uint8)
    with pytest.raises(InputError, match=r"builtins\.print"):
        get_learner("mine:made").load(arrays, settings, inputs=30, n_classes=2, seed=0)


def test_what_is_no_classifier_is_refused():
    with pytest.raises(InputError, match="PolynomialFeatures, which is not a scikit-learn classifier"):
        get_learner("mine:scaler").check("mine:scaler")


@pytest.mark.parametrize(
    ("params", "released"),
    [
        ({"method": "logistic"}, 0.776129),
        ({"method": "random_forest", "trees": 40}, 0.749236),
        ({"method": "boosting", "shrinkage": 0.5, "leaves": 2}, 0.773287),
    ],
)
def test_a_sweep_of_engine_version_3_keeps_its_rivals(params, released):
    """The values are the mean top probabilities at commit 448a320. The quicker tuning moves the first and last."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 8))
    dataset = Dataset.from_arrays(features, (features[:, 0] + rng.normal(size=300) > 0).astype(int))
    outcomes = train_block(replace(problem_of(dataset, range(3)), engine_version=3), settings_of(params), range(3))
    found = np.mean([each.outputs.probabilities.max(1).mean() for each in outcomes.values()])
    assert found == pytest.approx(released, abs=5e-4)


def test_the_quick_search_for_a_penalty_fits_as_well_as_the_long_one():
    def loss(version):
        outcomes = train_block(replace(problem, engine_version=version), settings_of({"method": "logistic"}), range(6))
        return np.mean([log_loss(problem.labels[each.rows], each.outputs.probabilities) for each in outcomes.values()])

    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, 12)) @ rng.normal(size=(12, 120)) + rng.normal(size=(600, 120))  # As of images.
    problem = problem_of(
        Dataset.from_arrays(features, (features[:, :3] + rng.gumbel(size=(600, 3))).argmax(1)), range(6)
    )
    assert loss(4) == pytest.approx(loss(3), rel=0.02)
