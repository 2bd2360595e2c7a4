"""The GPU's plan, forced on a CPU, gives the results of the CPU's plan."""

import contextlib

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxswitch as js
from jaxswitch import core
from jaxswitch.core.estimation.e_step import e_step
from jaxswitch.core.runtime import loops
from jaxswitch.core.runtime.plan import plan
from jaxswitch.errors import InputError


@contextlib.contextmanager
def forced(name):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("JAXSWITCH_PLAN", name)
            plan.cache_clear()
            jax.clear_caches()  # a trace does not record its plan
            yield
    finally:
        plan.cache_clear()
        jax.clear_caches()


def series(seed, length=100):
    rng = np.random.default_rng(seed)
    regime = np.cumsum(rng.random(length) < 0.1) % 2
    z = rng.normal(size=length).round(1)  # with ties
    return pd.DataFrame({"y": 3 * regime + (z > 0) + rng.normal(size=length), "z": z})


def test_an_unknown_plan_is_refused():
    with forced("tpu"), pytest.raises(InputError, match="cpu or gpu"):
        plan()


@pytest.mark.parametrize("name", ["cpu", "GPU"])
def test_each_form_of_a_sum_equals_numpys(name, x64):
    rng = np.random.default_rng(0)
    values, groups = rng.normal(size=(21, 3)), rng.integers(-1, 4, 21)
    array, members = jnp.asarray(values), [values[groups == group, 0] for group in range(5)]
    with forced(name):
        pairs = [
            (loops.time_sum(jnp.square, array), (values**2).sum(0)),
            (loops.running_sum(jnp.square, array), np.vstack([np.zeros(3), np.cumsum(values**2, 0)])),
            (loops.each_period(jnp.sum, array), values.sum(1)),
            (loops.running_extreme(array, highest=True), np.maximum.accumulate(values)),
            (loops.running_extreme(array, highest=False, reverse=True), np.minimum.accumulate(values[::-1])[::-1]),
            (loops.group_sum(array[:, 0], jnp.asarray(groups), 5), [m.sum() for m in members]),
            (loops.group_max(array[:, 0], jnp.asarray(groups), 5), [m.max(initial=-np.inf) for m in members]),
        ]
    for computed, expected in pairs:
        np.testing.assert_allclose(computed, expected, rtol=1e-12)


def loops_over_time(jaxpr, length):
    own = sum(step.primitive.name == "scan" and step.params["length"] >= length for step in jaxpr.eqns)
    return own + sum(loops_over_time(inner, length) for inner in jax.extend.core.subjaxprs(jaxpr))


def test_on_a_gpu_only_the_filters_two_passes_are_sequential(x64):
    model = core.blank_model(core.markov(2), switching_variance=True)
    block = jax.tree.map(lambda array: array[..., None], (model, core.make_sample(jnp.arange(50.0))))

    def everything():
        evaluation = e_step(*block)[0]
        return evaluation.value, evaluation.gradient, evaluation.metric()

    with forced("gpu"):
        assert loops_over_time(jax.make_jaxpr(everything)().jaxpr, 50) == 2


@pytest.mark.slow
@pytest.mark.parametrize("regimes", [core.markov(2), core.threshold(2, 1)], ids=["markov", "threshold"])
def test_simulating_and_fitting_lower_for_cuda(regimes, x64):
    model = core.blank_model(regimes)
    design = core.make_sample(jnp.zeros(50), z=jnp.zeros((50, 1)))

    def replicate(key):
        return core.fit(model, core.simulate(model, key, design).sample).loglik

    with forced("gpu"):
        traced = jax.jit(jax.vmap(replicate)).trace(jax.random.split(jax.random.key(0), 32))
        program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.while" in program
    assert "xla_cpu" not in program


def batch_with_gaps_and_a_far_outlier():
    samples = [series(seed, 60 + seed) for seed in range(20)]
    samples[0].loc[[10, 11, 30], "y"] = np.nan
    samples[1].loc[20, "y"] = 1e4
    fits = js.Model("y ~ 1", js.Markov(), variance="switching").fit_many(samples, progress=False)
    return np.column_stack([fits.loglike, fits.starts, fits.starts_agreed, fits.params])


def forbidden_move():
    fit = js.Model("y ~ 1", js.Markov(initial="uniform"), fixed={"p[1->0]": 0}).fit(series(1))
    return np.hstack([fit.loglike, fit.params, fit.se, np.ravel(fit.forecast(3).mean)])


def threshold_and_its_test():
    model = js.Model("y ~ 1", js.Threshold(z="z"))
    fit, test = model.fit(series(2)), js.hansen_test(model, series(2), reps=199)
    return np.hstack([fit.loglike, fit.params, test.statistic, test.pvalue])


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("job", [batch_with_gaps_and_a_far_outlier, forbidden_move, threshold_and_its_test])
def test_results_do_not_depend_on_the_plan(job):
    with forced("cpu"):
        expected = job()
    with forced("gpu"):
        np.testing.assert_allclose(job(), expected, rtol=1e-5, atol=1e-6)
