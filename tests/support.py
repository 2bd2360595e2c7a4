"""Data, reference values and ways to parametrise that the tests share."""

import functools
import json
import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxswitch as js
from jaxswitch.core.estimation.settings import Estimate, Status
from jaxswitch.core.models.switching import natural
from jaxswitch.data.table import FrameTable
from jaxswitch.estimation.problem import Problem
from jaxswitch.studies.truth import truth_of

TESTS = Path(__file__).parent
STORED = TESTS / "stored"
SHARED_DATA = TESTS.parents[1] / "shared" / "data"
KINDS = ("none", "independent", "markov", "threshold", "independent(z)", "markov(z)")
CONTAINS = {
    "none": (),
    "independent": ("none",),
    "markov": ("none", "independent"),
    "threshold": ("none",),
    "independent(z)": ("none", "independent", "threshold"),
    "markov(z)": KINDS[:-1],
}


def reference(name):
    return json.loads((TESTS / "reference" / f"{name}.json").read_text())


def dataset(file, **options):
    """A bundled dataset, or one that may not be bundled and is skipped when absent."""
    if Path(file).stem in js.datasets.SOURCES:
        return js.datasets.load(Path(file).stem)
    if not (SHARED_DATA / file).exists():
        pytest.skip(f"{file} is not bundled")
    return js.read(SHARED_DATA / file, **options)


def slow_if(is_slow, cases, is_exhaustive=lambda *_: False):
    """Cases for `parametrize`, of which some run only with `-m ""`. CI leaves out the slow ones that are exhaustive."""

    def marks(*case):
        return [pytest.mark.slow, *[pytest.mark.exhaustive] * bool(is_exhaustive(*case))] if is_slow(*case) else []

    cases = [case if isinstance(case, tuple) else (case,) for case in cases]
    return [pytest.param(*case, marks=marks(*case)) for case in cases]


def sampled(cases, every):
    """Cases for `parametrize`, of which only every so many run by default."""
    cases = list(cases)
    return [pytest.param(case, marks=[pytest.mark.slow] * bool(i % every)) for i, case in enumerate(cases)]


def switching_data(kind, seed, length=150, gap=3.0):
    """y = 0.5 x + gap * regime + noise, from a simulator that shares no code with the package."""
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, length))
    regime = np.zeros(length, int)
    for t in range(length):
        push = 4.4 * (regime[t - 1] - 0.5)
        odds = {
            "none": -50,
            "threshold": 1e6 * (z[t] - 0.2),
            "independent": 0,
            "markov": push,
            "independent(z)": 2.5 * z[t],
            "markov(z)": push + 2.5 * z[t],
        }[kind]
        regime[t] = odds > rng.logistic()
    return pd.DataFrame({"y": 0.5 * x + gap * regime + noise, "x": x, "z": z, "regime": regime})


def with_params(model, params, data):
    """A fit that has these parameters, without the cost of compiling the estimator."""
    problem = Problem([model], model.design_for(FrameTable(data)))
    core = truth_of(model, problem.design, problem.specs[0], params)[0]
    with jax.enable_x64(True):
        values = jax.device_get(jax.jit(natural)(core))
    rows, counts = core.regimes.rows, np.full(model.k, problem.nobs / model.k)
    estimate = Estimate(core, 0.0, True, Status.INTERIOR, 1, 1, 0.0, counts, True, np.zeros(rows, bool), values)
    estimate = estimate._replace(active_bounds=np.zeros(sum(leaf.size for leaf in jax.tree.leaves(core))))
    return js.Fit(problem, 0, estimate)


@functools.cache
def manuals_families():
    """The classes on the manual's page about adding a model."""
    page = (TESTS.parent / "docs" / "adding-a-model.md").read_text("utf-8")
    code, names = re.findall(r"```python\n(.*?)```", page, re.S)[0], {"__name__": "manual"}
    assert len(code.splitlines()) < 120
    exec(code, names)
    return names["Garch"], names["StudentGjr"]
