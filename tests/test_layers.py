import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxswitch

LAYERS = ["numerics", "parts", "estimation", "inference", "dynamics", "sampling"]


@pytest.mark.parametrize("layer", LAYERS)
def test_array_layers_import_only_from_below(layer):
    source = "".join(path.read_text() for path in (Path(jaxswitch.__file__).parent / layer).glob("*.py"))
    assert set(re.findall(r"from jaxswitch\.(\w+)", source)) <= set(LAYERS[: LAYERS.index(layer) + 1])
    assert "import pandas" not in source


def test_the_command_line_starts_without_jax():
    code = "import sys, jaxswitch.cli; print({'jax', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
