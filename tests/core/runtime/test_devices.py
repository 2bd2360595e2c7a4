"""Which device runs a job, what happens when its memory is short, and what the user sees meanwhile."""

import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxswitch as js
from jaxswitch.core.inference.replicate import replicate
from jaxswitch.core.inference.sequential import EarlyStop
from jaxswitch.core.runtime import devices, plan
from jaxswitch.core.runtime.batching import Schedule
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.plan import Workload
from jaxswitch.data.table import ArraysTable
from jaxswitch.report.progress import compile_progress

pytestmark = pytest.mark.usefixtures("unoptimised")
MODEL = js.Model("y ~ lag(y, 1) + log(x)")


@pytest.fixture
def gpu(monkeypatch):
    """The CPU poses as a GPU, on a machine of 16 cores."""
    monkeypatch.setattr(devices, "_is_accelerator", lambda _: True)
    monkeypatch.setattr(plan, "cores", lambda: 16)


def batch(samples=20, rows=30):
    rng = np.random.default_rng(0)
    return {"y": rng.normal(size=(samples, rows)), "x": 1 + rng.random(rows)}


@pytest.mark.parametrize(
    "workload, wide",
    [
        (Workload(1, 135, sequential=False), False),
        (Workload(1, 100_000, sequential=False), True),
        (Workload(20, 100_000), False),
        (Workload(999, 114), False),
        (Workload(5000, 200), True),
        (Workload(5000, 200, light=True), False),
        (Workload(100_000, 200, light=True), True),
    ],
)
def test_only_large_jobs_go_to_a_gpu(workload, wide, gpu):
    assert Schedule.of(workload, 3, 64).is_wide == wide
    assert plan.place().plan == plan.CPU


def test_a_job_inside_another_stays_on_its_device_and_shares_its_shape(gpu):
    outer = Schedule.of(Workload(5000, 200), 3, 64)
    inner = list(outer.each_block(lambda *_: Schedule.of(Workload(7, 100), 3, 64), 5000))
    assert [(schedule.is_wide, schedule.size) for schedule in inner] == [(True, 8192)]


def test_blocks_follow_the_free_memory(gpu, monkeypatch):
    sizes = []
    for free in (80e9, 8e9, 1e9, 0):
        monkeypatch.setattr(plan, "free_bytes", lambda _, free=free: int(free))
        sizes.append(Schedule.of(Workload(100_000, 200), 3, 64).size)
    assert sizes == [65_536, 32_768, 4096, 1]


def test_xla_reports_exhausted_memory_as_expected():
    with pytest.raises(Exception) as caught:
        compiled(lambda start: jnp.arange(2**45) + start)(np.zeros(()))
    assert devices.is_out_of_memory(caught.value)


@pytest.mark.parametrize("most", [20, 3, 0])
def test_running_out_of_memory_halves_the_block_and_loses_no_sample(most, gpu):
    failures = []

    def work(indices, wanted):
        if len(indices) > most and plan.plan().wide:
            failures.append(len(indices))
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.")
        return indices[wanted]

    schedule = Schedule(plan.places_for(Workload(10**6, 200)), 64)
    assert np.concatenate(list(schedule.each_block(work, 300))).tolist() == list(range(300))
    assert schedule.size == plan.power_of_two(most)
    assert failures.count(64) <= plan.THREADS_PER_GPU


def test_another_error_is_not_retried():
    calls = []
    with pytest.raises(ZeroDivisionError):
        list(Schedule.on_cpu(8).each_block(lambda *block: calls.append(block) or 1 / 0, 1))
    assert len(calls) == 1


def test_drawing_ahead_of_the_looks_changes_no_p_value(gpu):
    values, rule = np.random.default_rng(0).normal(size=(2, 30, 1000)), EarlyStop(0.05, 0.2)
    narrow, wide = (
        replicate(values[..., 0], lambda job: values[:, job.samples, job.draws + 1], schedule, 999, rule)
        for schedule in (Schedule.on_cpu(64), Schedule(plan.places_for(Workload(10**6, 200)), 4096))
    )
    for ours, expected in zip(wide, narrow):
        np.testing.assert_array_equal(ours.draws, expected.draws)
    assert len(set(narrow[0].made)) > 2


def test_jax_arrays_are_fitted_without_a_copy_to_the_host(monkeypatch, x64):
    expected = MODEL.fit_many(batch())
    monkeypatch.setenv("JAXSWITCH_PLAN", "gpu")
    monkeypatch.setattr(ArraysTable, "_numbers", None)
    fits = MODEL.fit_many({name: jnp.asarray(values) for name, values in batch().items()})
    assert isinstance(fits.batch.design.table.arrays["y"], jax.Array)
    fits = pickle.loads(pickle.dumps(fits))
    np.testing.assert_allclose(fits.params, expected.params, rtol=1e-9)
    np.testing.assert_array_equal(fits.nobs, expected.nobs)


@pytest.mark.parametrize(
    "rows, value, message",
    [(slice(None), 1.0, "y is constant in sample 7"), (4, np.inf, "infinite at row 4 of sample 7"), (4, -999, "-999")],
)
def test_bad_input_gets_the_same_message_on_a_gpu(rows, value, message, monkeypatch, x64):
    monkeypatch.setenv("JAXSWITCH_PLAN", "gpu")
    data = batch()
    data["y"][7, rows] = value
    with pytest.raises(js.InputError, match=message):
        MODEL.fit_many(data | {"y": jnp.asarray(data["y"])})


def test_devices_says_what_runs_where(gpu, monkeypatch):
    assert "and one series from 100,000" in str(js.devices())
    monkeypatch.setenv("JAXSWITCH_PLAN", "cpu")
    assert not js.devices().gpus and "every job" in str(js.devices())


@pytest.mark.slow
def test_several_devices_share_the_blocks_and_their_programs_are_cached(tmp_path):
    """Two more CPU devices pose as GPUs, beside the one that is the host."""
    code = """
import numpy as np, jaxswitch as js
from jaxswitch.core.runtime import compilation, devices, plan
devices._is_accelerator, plan._ROWS_PER_CORE = (lambda device: device.id > 0), 20
plan.cores = lambda: 2
y, model = np.random.default_rng(0).normal(size=(256, 64)), js.Model("y ~ 1")
for count in (2, 256):
    np.testing.assert_allclose(model.fit_many({"y": y[:count]}).params["Intercept"], y[:count].mean(1))
    print(len({signature[3] for _, signature in compilation._loaded}))
"""
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAXSWITCH_CACHE": str(tmp_path)}
    root, stored = Path(js.__file__).parents[1], []
    for _ in range(2):
        printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | flags, cwd=root)
        assert printed.split() == [b"1", b"3"]
        stored.append({path: path.stat().st_mtime_ns for path in tmp_path.iterdir()})
    assert stored[0] and stored[0] == stored[1]


@pytest.mark.parametrize("terminal, wanted", [(True, True), (True, False), (False, True)])
def test_compiling_is_shown_on_a_terminal_and_only_the_first_time(terminal, wanted, monkeypatch):
    monkeypatch.setenv("JAXSWITCH_CACHE", "")
    function, shown = compiled(lambda x: x + 1), []
    for _ in range(2):
        monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
        screen.isatty = lambda: terminal
        with compile_progress(wanted):
            function(np.ones(3))
        shown.append("Compiling" in screen.getvalue())
    assert shown == [terminal and wanted, False]
