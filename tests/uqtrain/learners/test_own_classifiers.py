"""A user's own classifier comes back from its arrays, and keeps no more of its training rows than it needs."""

import io
import subprocess
import zipfile

import numpy as np
import pytest
import skops.io
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from lightgbm import LGBMClassifier
from scipy.stats import loguniform
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import fetch_20newsgroups
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import FunctionTransformer, SplineTransformer, StandardScaler
from sklearn.svm import SVC

from tests.support import problem_of
from uqtrain import InputError, plugins
from uqtrain.data.dataset import Dataset
from uqtrain.fitting import fit_seeds
from uqtrain.learners import get_learner, settings_of

LABELS = np.arange(150) % 3 == 0
FEATURES = np.random.default_rng(0).normal(LABELS[:, None], size=(150, 4)).astype(np.float32)
PROBLEM = problem_of(Dataset.from_arrays(FEATURES, LABELS), [0])
SAMPLED = make_pipeline(StandardScaler(), SMOTE(), LogisticRegression())
CLASSIFIERS = {
    "boosted": LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1),
    "grid": GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=2, scoring="roc_auc"),
    "drawn": RandomizedSearchCV(LogisticRegression(), {"C": loguniform(0.1, 1)}, n_iter=2, cv=2, scoring="f1"),
    "tuned": LogisticRegressionCV(Cs=2, cv=2, scoring="neg_log_loss"),
    "splines": make_pipeline(SplineTransformer(), LogisticRegression()),
    "network": MLPClassifier(4, max_iter=5),
    "sampled": SAMPLED,
    "sampled_within": GridSearchCV(SAMPLED, {"logisticregression__C": [0.1, 1]}, cv=2),
    "neighbours": KNeighborsClassifier(),
    "vectors": CalibratedClassifierCV(SVC(), method="isotonic", cv=2),
}
KEEPERS = {"neighbours": ["KNeighborsClassifier"], "vectors": ["SVC"]}
plugins.provide({f"theirs:{name}": each for name, each in CLASSIFIERS.items()})


def loaded(name, arrays):
    settings = settings_of({"method": f"theirs:{name}"})
    return get_learner(settings.method).load(arrays, settings, inputs=4, n_classes=2, seed=0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_it_predicts_the_same_from_its_arrays_and_says_whether_those_hold_rows(name):
    fitted = next(fit_seeds(PROBLEM, settings_of({"method": f"theirs:{name}"}), [0]))[2]
    again = loaded(name, arrays := fitted.arrays())
    np.testing.assert_array_equal(again.predict(FEATURES).probabilities, fitted.predict(FEATURES).probabilities)
    assert again.heads[0].keepers_of_rows() == KEEPERS.get(name, [])
    with zipfile.ZipFile(io.BytesIO(arrays["0/skops"].tobytes())) as file:
        shapes = [np.load(file.open(each)).shape for each in file.namelist() if each.endswith(".npy")]
    assert any(len(shape) == 2 and shape[0] > 15 and shape[1] == 4 for shape in shapes) == (name in KEEPERS)


@pytest.mark.parametrize("foreign", [subprocess.run, subprocess.Popen, fetch_20newsgroups, np.load, np.memmap])
def test_no_other_function_is_trusted_even_of_the_same_libraries(foreign):
    swapped = skops.io.dumps([make_pipeline(FunctionTransformer(foreign), LogisticRegression())])
    with pytest.raises(InputError, match=f"The weights name .*{foreign.__name__}"):
        loaded("sampled", {"temperatures": np.ones(1), "0/skops": np.frombuffer(swapped, np.uint8)})
