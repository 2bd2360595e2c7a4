"""Imports run in one direction."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import jaxswitch

PACKAGE = Path(jaxswitch.__file__).parent
ARRAYS = ["numerics", "parts", "estimation", "inference", "dynamics", "sampling", "core"]
FRONT = """writing frames datasets mechanisms model display assembly problem hypotheses forecasting report
results simulation storage fitting batches comparison selection bayes backtests studies plots publishing cli"""
LAYERS = ["errors", *ARRAYS, *FRONT.split()]
# Models and results hand their methods to later layers, which load only when called.
HANDED_TO = {"fitting", "batches", "simulation", "storage", "plots"}


def layers_in(statements):
    imports = [node for node in statements if isinstance(node, ast.ImportFrom)]
    paths = [[*node.module.split("."), name.name] for node in imports for name in node.names]
    return {path[1] for path in paths if path[0] == "jaxswitch"}


@pytest.mark.parametrize("layer", sorted({path.stem for path in PACKAGE.glob("[!_]*")} - {"py"}))
def test_each_layer_imports_only_from_earlier_ones(layer):
    earlier = set(LAYERS[: LAYERS.index(layer) + 1])
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/*.py")]:
        tree = ast.parse(source := path.read_text("utf-8"))
        functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        assert layers_in(tree.body) <= earlier, path
        assert layers_in(node for function in functions for node in ast.walk(function)) <= earlier | HANDED_TO, path
        assert layer not in ARRAYS or "import pandas" not in source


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
