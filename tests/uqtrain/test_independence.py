import subprocess
import sys

from tests.support import ROOT

EVERY_MODULE = """
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys(["ray", "optuna", "mlflow", "pydantic", "sweeps"]))  # So importing one fails.
import uqtrain
for module in pkgutil.walk_packages(uqtrain.__path__, "uqtrain."):
    if "_models" not in module.name:
        importlib.import_module(module.name)
import torch
from benchmarks import cuda
torch.set_num_threads(1)
cuda.main(["--device", "cpu", "--seeds", "2", "--epochs", "1", "--rows", "200", "--image-size", "8"])
"""


def output_of(code):
    return subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_uqtrain_and_the_cuda_check_run_without_the_studys_libraries():
    assert "anchored_ensemble" in output_of(EVERY_MODULE)


def test_the_metrics_and_the_command_line_load_no_heavy_library():
    code = "import sys, sweeps.cli; print(*sys.modules); from uqtrain import evaluate; print(*sys.modules)"
    with_the_command_line, with_the_metrics = (set(line.split()) for line in output_of(code).splitlines())
    assert not with_the_command_line & {"numpy", "pydantic"}
    assert not with_the_metrics & {"torch", "pandas", "ray", "mlflow"}
