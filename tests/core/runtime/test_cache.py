import collections
import gc
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxswitch.core.runtime import cache, compilation, sources
from jaxswitch.core.runtime.cache import cached

pytestmark = pytest.mark.skipif(os.name != "posix", reason="tests POSIX permissions")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXSWITCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def compiles():
    """Whether fetching a small program had to compile it."""
    builds = []

    def build():
        builds.append(True)
        return jax.jit(lambda x: 2 * x).lower(np.float32(1)).compile()

    assert cached("double", build)(np.float32(4)) == 8
    return bool(builds)


def test_a_program_is_compiled_once_into_a_private_folder(folder):
    assert [compiles(), compiles()] == [True, False]
    assert [path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())] == [0, 0]


def test_a_program_that_calls_lapack_is_not_kept(folder):
    cached("root", lambda: jax.jit(jax.numpy.linalg.cholesky).lower(np.eye(2, dtype=np.float32)).compile())
    assert not list(folder.iterdir())


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"x" + b[-8:]])
def test_a_damaged_entry_is_replaced(folder, damage):
    compiles()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_a_folder_that_others_can_write_is_not_read(folder):
    compiles()
    folder.chmod(0o777)
    assert compiles()


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("a file is in the way")
    assert [compiles(), compiles()] == [True, True]


def test_a_read_only_folder_costs_only_time(folder, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    monkeypatch.setattr("tempfile.NamedTemporaryFile", refuse)  # permissions alone do not stop root
    assert [compiles(), compiles()] == [True, True]


def test_loaded_programs_are_bounded(folder, monkeypatch):
    monkeypatch.setattr(compilation, "_MAX_LOADED", 2)
    monkeypatch.setattr(compilation, "_loaded", collections.OrderedDict())
    doubled, client = compilation.compiled(lambda x: 2 * x), jax.devices()[0].client
    counts = []
    gc.freeze()  # or each collection would scan all that earlier tests left
    for size in range(1, 7):
        assert doubled(np.ones(size)).sum() == 2 * size
        gc.collect()
        counts.append(len(client.live_executables()))
    gc.unfreeze()
    assert counts[-1] <= counts[1]


def test_a_stored_program_that_fails_when_run_is_compiled_again(folder, monkeypatch):
    def broken(*_):
        raise jax.errors.JaxRuntimeError("Function wrapped_broadcast not found")

    compiles()
    with monkeypatch.context() as patch:
        patch.setattr(cache, "_load", lambda _: broken)
        assert compiles()
    assert not compiles()


def test_an_upgrade_under_a_running_process_files_and_reads_nothing(folder, monkeypatch):
    compiles()
    monkeypatch.setattr(sources, "_AT_IMPORT", {})
    assert compiles()
    next(folder.iterdir()).unlink()
    assert compiles() and not list(folder.iterdir())


def test_what_a_later_jax_drops_costs_only_time(folder, monkeypatch):
    monkeypatch.setitem(compilation._CPU_OPTIONS, "xla_cpu_dropped_option", True)
    monkeypatch.setattr(cache, "_environment", lambda: jax.no_longer_there)
    assert compilation.compiled(lambda x: 3 * x)(np.ones(2)).sum() == 6


SCRIPT = """
import warnings, numpy as np, jaxswitch as js
warnings.simplefilter("ignore")
y = np.random.default_rng(0).normal(size=60)
model = js.Model("y ~ lag(y, 1)", js.Threshold(z="lag(y, 1)"))
print(model.fit({"y": y}).simulate(5).y.tolist(), js.hansen_test(model, {"y": y}, reps=99).simulated.sum())
"""


def printed(**environment):
    return subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | environment, text=True)


@pytest.mark.slow
def test_jaxs_own_cache_spoils_no_later_run(tmp_path):
    theirs = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    runs = [printed(JAXSWITCH_CACHE=str(tmp_path / name), **theirs) for name in ("before", "upgraded", "upgraded")]
    assert runs == [printed(JAXSWITCH_CACHE=str(tmp_path / "upgraded"))] * 3


@pytest.mark.slow
def test_the_users_jax_settings_change_nothing():
    settings = {"THREEFRY_PARTITIONABLE": "0", "NUMPY_RANK_PROMOTION": "raise", "NUMPY_DTYPE_PROMOTION": "strict"}
    settings |= {"DEFAULT_PRNG_IMPL": "rbg", "DEBUG_NANS": "1", "TRANSFER_GUARD": "disallow"}
    assert printed(JAXSWITCH_CACHE="", **{f"JAX_{name}": value for name, value in settings.items()}) == printed()
