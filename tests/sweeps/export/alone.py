"""A model's own script, in a Python that can import nothing but what the model's list of requirements would install."""

import os
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import pandas as pd
from packaging.requirements import Requirement

from tests.support import ROOT


def installed_by(lines, extras=("",), found=None):
    """The distributions that pip would install for these requirements, by name."""
    found = {} if found is None else found
    for wanted in map(Requirement, lines):
        applies = not wanted.marker or any(wanted.marker.evaluate({"extra": extra}) for extra in extras)
        if applies and (wanted.name not in found or wanted.extras):
            found[wanted.name] = distribution(wanted.name)
            installed_by(found[wanted.name].requires or [], ["", *wanted.extras], found)
    return found


def predicted_alone(model, cases):
    """The predictions, and the names that could be imported."""
    needed = installed_by((model / "requirements-predict.txt").read_text().splitlines())
    tops = {file.parts[0]: each.locate_file(file.parts[0]) for each in needed.values() for file in each.files}
    with tempfile.TemporaryDirectory() as scratch:
        for name, path in (tops | {"examples": ROOT / "examples"}).items():
            if name != "..":
                Path(scratch, name).symlink_to(path)
        script = [sys.executable, "-S", model / "predict.py", cases, "--csv", "out.csv"]
        subprocess.run(script, check=True, cwd=scratch, env=os.environ | {"PYTHONPATH": scratch})
        return pd.read_csv(Path(scratch, "out.csv")), set(tops)
