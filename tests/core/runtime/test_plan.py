"""The GPU's plan, forced on a CPU, gives the results of the CPU's plan."""

import contextlib
from functools import partial

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import jaxswitch as js
from jaxswitch import core
from jaxswitch.core.estimation.e_step import e_step
from jaxswitch.core.numerics.filter import forward_backward
from jaxswitch.core.numerics.parallel_filter import forward_and_backward
from jaxswitch.core.numerics.states import Histories
from jaxswitch.core.runtime import loops
from jaxswitch.core.runtime.plan import plan
from jaxswitch.errors import InputError

MARKOV = js.Model("y ~ 1", js.Markov(), variance="switching")


@contextlib.contextmanager
def forced(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXSWITCH_PLAN", name)
        yield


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
    array = jnp.asarray(values := np.random.default_rng(0).normal(size=(21, 3)))
    with forced(name):
        pairs = [
            (loops.time_sum(jnp.square, array), (values**2).sum(0)),
            (loops.running_sum(jnp.square, array), np.vstack([np.zeros(3), np.cumsum(values**2, 0)])),
            (loops.each_period(jnp.sum, array), values.sum(1)),
            (loops.running_extreme(array, highest=True), np.maximum.accumulate(values)),
            (loops.running_extreme(array, highest=False, reverse=True), np.minimum.accumulate(values[::-1])[::-1]),
            (loops.mapped(jnp.sum, array, at_once=8), values.sum(1)),
        ]
    for computed, expected in pairs:
        np.testing.assert_allclose(computed, expected, rtol=1e-12)


def loops_over_time(jaxpr, length):
    own = sum(step.primitive.name == "scan" and step.params["length"] >= length for step in jaxpr.eqns)
    return own + sum(loops_over_time(inner, length) for inner in jax.extend.core.subjaxprs(jaxpr))


@pytest.mark.parametrize("k, passes", [(2, 0), (5, 2)])
def test_on_a_gpu_only_a_large_chains_filter_loops_over_time(k, passes, x64):
    model = core.blank_model(core.markov(k), switching_variance=True)
    block = jax.tree.map(lambda array: array[..., None], (model, core.make_sample(jnp.arange(50.0))))

    def everything():
        evaluation = e_step(*block)
        return evaluation.value, evaluation.gradient, evaluation.information()

    with forced("gpu"):
        assert loops_over_time(jax.make_jaxpr(everything)().jaxpr, 50) == passes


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


def in_logarithms(initial, transitions, log_densities):
    """The textbook forward and backward recursions of one sample: the log-likelihood and smoothed probabilities."""
    with np.errstate(divide="ignore"):
        steps, forward, backward = np.log(transitions) + log_densities[:, None], [np.log(initial)], [0 * initial]
    for step, later in zip(steps, steps[::-1]):
        forward.append(logsumexp(forward[-1][:, None] + step, 0))
        backward.append(logsumexp(later + backward[-1], 1))
    loglik = logsumexp(forward[-1])
    return loglik, np.exp(np.array(forward) + backward[::-1] - loglik)[1:]


@pytest.mark.parametrize("name", ["cpu", "gpu"])
def test_the_filter_is_exact_with_forbidden_moves_gaps_and_near_underflow(name, x64):
    rng, length, samples = np.random.default_rng(0), 27, 40
    transitions = rng.dirichlet(np.ones(3), (length, 3, samples)).transpose(0, 1, 3, 2)
    initial, log_densities = rng.dirichlet(np.ones(3), samples).T, rng.normal(size=(length, 3, samples))
    transitions[..., 10:30] *= np.triu(np.ones((3, 3)))[..., None]  # no way back
    transitions[:, 0, 1, 30:35] = 1e-200
    transitions /= transitions.sum(2, keepdims=True)
    log_densities[5:8] = 0  # a gap
    log_densities[11, 1:, ::2] -= 600  # an outlier
    # Over these rows, starting in the last regime is less likely than in the first by a factor of e ** 680.
    initial[:, 20:30] = [[0], [0], [1]]
    log_densities[10:, :, 20:30] = [[0], [-40], [-40]]

    def filtered(log_densities):
        result = forward_backward(Histories(3, 0), initial, transitions, log_densities)
        return result.loglik, result.smoothed

    direction = rng.normal(size=log_densities.shape)
    with forced(name):
        (loglik, smoothed), (slope, _) = jax.jit(partial(jax.jvp, filtered))((log_densities,), (direction,))
    np.testing.assert_allclose(slope, (smoothed * direction).sum((0, 1)), atol=1e-9)  # Fisher's identity
    for i in range(samples):
        expected = in_logarithms(initial[:, i], transitions[..., i], log_densities[..., i])
        np.testing.assert_allclose(loglik[i], expected[0], rtol=1e-12)
        np.testing.assert_allclose(smoothed[..., i], expected[1], atol=1e-11)


def test_the_parallel_filter_keeps_a_row_that_is_too_small_for_a_float(x64):
    """The chain is absorbed in a regime that fits 50 log points worse in each of 64 periods."""
    steps = np.broadcast_to(np.array([[0.5, 0.5 * np.exp(-50)], [0, np.exp(-50)]])[..., None], (64, 2, 2, 1))
    filtered, _ = jax.jit(forward_and_backward)(np.array([[0.0], [1.0]]), steps)
    np.testing.assert_allclose(filtered[..., 0], np.tile([0.0, 1.0], (64, 1)), rtol=1e-15)


def stacked(count=12, length=100):
    frames = [series(seed, length) for seed in range(count)]
    return {name: np.array([frame[name] for frame in frames]) for name in "yz"}


def batch_with_gaps_and_a_far_outlier():
    data = stacked()
    data["y"][0, [10, 11, 30]], data["y"][1, 20], data["y"][2, 80:] = np.nan, 1e4, np.nan
    fits = MARKOV.fit_many(data)
    return np.column_stack([fits.loglike, fits.params])


def forbidden_move():
    fit = js.Model("y ~ 1", js.Markov(initial="uniform"), fixed={"p[1->0]": 0}).fit(series(1))
    return np.hstack([fit.loglike, fit.params, np.ravel(fit.forecast(3).mean)])


def threshold_tests_and_responses():
    model = js.Model("y ~ lag(y, 1)", js.Threshold(z="z"))
    tests = [test(model, series(2), reps=29) for test in (js.hansen_test, js.chan_test)]
    fit = model.fit(series(2))
    responses = fit.impulse_responses(3, paths=20, reps=29).table[["effect", "lower", "upper"]]
    return np.hstack([fit.loglike, fit.params, *(test.simulated for test in tests), np.ravel(responses)])


def ratio_test_that_stops_early():
    test = js.lr_test(
        MARKOV.without_switching(), MARKOV, series(3).sample(frac=1, random_state=0).reset_index(), reps=127
    )
    assert test.reps == 99
    return np.hstack([test.statistic, test.pvalue])


def backtest_of_breaks():
    result = js.backtest({"breaks": js.Model("y ~ 1", js.Threshold(3, "time"))}, series(4), origins=5)
    return result.forecasts.select_dtypes(float)


def study():
    sharp = js.Model("y ~ 1", js.Threshold(z="z", at=0.0))
    blurred = js.Model("y ~ 1", js.Independent(z="z", link="probit", at=0.0))
    design = js.DGP(sharp, {"Intercept[0]": 0, "Intercept[1]": 1, "sigma2": 0.25}, 48)
    statistics = {"LR": partial(js.lr_test, sharp, blurred), "mean": lambda sample: sample["y"].mean()}
    return js.study(design, statistics, reps=20).draws[["value", "draw"]]


def assert_same_under_both_plans(job):
    with forced("cpu"):
        expected = job()
    with forced("gpu"):
        np.testing.assert_allclose(job(), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "job",
    [
        batch_with_gaps_and_a_far_outlier,
        forbidden_move,
        threshold_tests_and_responses,
        ratio_test_that_stops_early,
        backtest_of_breaks,
        study,
    ],
)
def test_results_do_not_depend_on_the_plan(job):
    assert_same_under_both_plans(job)
