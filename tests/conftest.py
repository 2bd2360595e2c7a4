import collections
import gc
import os
from pathlib import Path

import jax
import pytest

from jaxswitch.core.runtime import compilation

# Tests neither read nor fill the user's own cache of compiled programs.
os.environ.setdefault("JAXSWITCH_CACHE", str(Path(__file__).parents[1] / ".pytest_cache" / "compiled"))
os.environ.setdefault("MPLBACKEND", "agg")
# The tests' own small programs take far longer to optimise than to run. The package sets its own level.
FLAGS = ["--xla_backend_optimization_level=0"]
if "xla_cpu_use_fusion_emitters" in compilation._CPU_OPTIONS:
    FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))
gc.set_threshold(200_000, 50, 50)  # tracing makes millions of objects


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of the slow cases of a test marked `one_in(n)`, all but every nth are exhaustive."""
    seen = collections.Counter()
    for item in items:
        if (mark := item.get_closest_marker("one_in")) and item.get_closest_marker("slow"):
            if seen[item.function] % mark.args[0]:
                item.add_marker(pytest.mark.exhaustive)
            seen[item.function] += 1


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def unoptimised(monkeypatch):
    """For programs that run once or twice: they compile in half the time, and run six times slower."""
    monkeypatch.setitem(compilation._CPU_OPTIONS, "xla_backend_optimization_level", 0)
