"""The tree shows the layers: imports run in one direction, and only the parts know their own kind."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import jaxswitch

PACKAGE = Path(jaxswitch.__file__).parent
CORE = ["runtime", "numerics", "models", "estimation", "inference", "forecasting", "bayes"]
NAMED = "data datasets report models estimation inference forecasting api selection bayes loading backtests studies cli"
LAYERS = ["errors", "registry", *(f"core.{folder}" for folder in CORE), *NAMED.split()]
FILES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(PACKAGE.rglob("*.py"))
    if path.parent != PACKAGE or path.stem in LAYERS
}
del FILES["core"]  # it only names what the others define


def imported_by(module):
    """Every module of the package that one imports, also inside a function or for type hints."""
    found = set()
    for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxswitch"):
            for name in node.names:
                path = f"{node.module}.{name.name}".removeprefix("jaxswitch.")
                found.add(path if path in FILES else path.rpartition(".")[0])
    return found & FILES.keys() - {module}


def layer_of(module):
    return next(layer for layer in LAYERS if f"{module}.".startswith(f"{layer}."))


@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer_imports_only_from_earlier_ones(layer):
    earlier = LAYERS[: LAYERS.index(layer) + 1]
    for module in (module for module in FILES if layer_of(module) == layer):
        assert not [other for other in imported_by(module) if layer_of(other) not in earlier], module
        assert not layer.startswith("core") or "import pandas" not in FILES[module].read_text("utf-8")


def test_no_files_import_each_other_in_a_circle():
    order = graphlib.TopologicalSorter({module: imported_by(module) for module in FILES}).static_order()
    assert set(order) == set(FILES)


def test_only_the_parts_and_the_code_that_solves_one_kind_know_a_concrete_part():
    """All else asks a part for what it needs, so that a new part touches no other file."""
    abstract = {"core.models.families.base", "core.models.regimes.base"}
    concrete = {name for name in FILES if name.startswith(("core.models.families.", "core.models.regimes."))} - abstract
    classes = {
        node.name
        for name in concrete
        for node in ast.parse(FILES[name].read_text("utf-8")).body
        if isinstance(node, ast.ClassDef)
    }
    least_squares = {f"core.estimation.{name}" for name in ("thresholds", "panel_thresholds", "hysteresis")}
    least_squares |= {f"core.inference.{name}" for name in ("auxiliary", "splits", "threshold_sets")}
    samplers = {"bayes.thresholds", "bayes.splines"}
    # One builds the normal mixture that it derives, and one wraps a plain module. Neither asks a part for its kind.
    builders = {"core.forecasting.moments", "models.stated"}
    users = {
        name
        for name, path in FILES.items()
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Name) and node.id in classes and imported_by(name) & concrete
    }
    assert {name for name in users if not name.startswith("core.models.")} <= least_squares | samplers | builders


def test_help_and_a_mistyped_column_load_no_jax():
    code = """import sys, jaxswitch.cli as cli
print("pandas" in sys.modules)
for command in ("fit", "choose", "compare", "test", "forecast", "backtest", "bayes"):
    sys.argv = ["", command, "lynx", "lynx ~ lag(linx, 1)"]
    try:
        cli.main()
    except SystemExit:
        print("jax" in sys.modules)"""
    found = subprocess.run([sys.executable, "-c", code], text=True, capture_output=True)
    assert found.stdout.split() == ["False"] * 8
    assert found.stderr.count("did you mean 'lynx'") == 7
