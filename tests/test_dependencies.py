"""pyproject.toml names what the code imports, and nothing else."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = [Requirement(line) for line in PROJECT["dependencies"]]
PLUGINS = {"openpyxl", "xlrd", "pyreadstat"}  # pandas loads two, and a child process the third.


def imported():
    """For each module that the product imports, the distributions that could hold it."""
    modules, distributions = set(), packages_distributions()
    for file in [*ROOT.glob("sweeps/**/*.py"), *ROOT.glob("uqtrain/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
                modules |= {name.partition(".")[0] for name in names}
    outside = modules - sys.stdlib_module_names - {"sweeps", "uqtrain"}
    return {module: set(map(canonicalize_name, [module, *distributions.get(module, ())])) for module in outside}


def test_what_is_imported_is_declared_and_what_is_required_is_used():
    extras = [line for name, lines in PROJECT["optional-dependencies"].items() if name != "dev" for line in lines]
    required, found = {canonicalize_name(each.name) for each in REQUIRED}, imported()
    declared = required | {canonicalize_name(Requirement(line).name) for line in extras}
    assert [module for module, holders in found.items() if not holders & declared] == []
    assert required - PLUGINS - set().union(*found.values()) == set()


def test_every_requirement_has_a_lower_bound():
    assert [each.name for each in REQUIRED if ">=" not in {part.operator for part in each.specifier}] == []
