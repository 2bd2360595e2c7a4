import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxswitch as js
from jaxswitch import core
from tests.support import slow_if, switching_data

MECHANISMS = {
    "threshold": (js.Threshold(z="z"), core.threshold()),
    "markov": (js.Markov(), core.markov()),
    "independent(z)": (js.Independent(z="z", link="probit", at=0.0), core.independent(2, 1, "probit", at=0.0)),
    "markov(z)": (js.Markov(z="z"), core.markov(2, 1)),
}


def stacked(frames):
    return {name: np.array([frame[name] for frame in frames]) for name in ("y", "x", "z")}


@pytest.mark.parametrize("kind", slow_if(lambda kind: "(z)" in kind, ["threshold", "markov", "markov(z)"]))
def test_each_sample_of_a_ragged_batch_equals_its_own_fit(kind):
    frames = [switching_data(kind, seed, length) for seed, length in enumerate([150, 146, 149])]
    model = js.Model("y ~ x", MECHANISMS[kind][0])
    many = model.fit_many(frames)
    assert many.nobs.tolist() == [150, 146, 149]
    assert many.converged.all()
    for position, frame in enumerate(frames):
        alone = model.fit(frame)
        assert many.loglike[position] == pytest.approx(alone.loglike, abs=1e-4)
        assert_allclose(many.params.loc[position, alone.params.index], alone.params, rtol=2e-3, atol=2e-3)


def test_a_samples_fit_does_not_depend_on_its_neighbours():
    data = stacked([switching_data("markov" if seed % 2 else "none", seed) for seed in range(100)])
    model = js.Model("y ~ x", js.Markov())
    whole, part = model.fit_many(data), model.fit_many({name: values[:30:-1] for name, values in data.items()})
    assert_allclose(part.loglike, whole.loglike[:30:-1], atol=1e-6)
    assert part.starts.tolist() == whole.starts[:30:-1].tolist()


@pytest.mark.slow
def test_default_starts_match_500_on_switching_samples():
    data = stacked([switching_data("markov", seed, gap=2.0) for seed in range(100)])
    model = js.Model("y ~ x", js.Markov())
    assert (model.fit_many(data).loglike > model.fit_many(data, starts=500, seed=1).loglike - 1e-3).mean() >= 0.99


@pytest.mark.parametrize("kind", slow_if(bool, MECHANISMS, lambda kind: kind.endswith("(z)")))
def test_a_traced_study_agrees_with_fit_many(kind, x64):
    mechanism, regimes = MECHANISMS[kind]
    frame = switching_data(kind, 0)
    template, linear = core.blank_model(regimes, [True, True]), core.blank_model(None, [True, True])
    design = core.make_sample(
        frame.y, np.column_stack([np.ones(150), frame.x]), frame[["z"]].to_numpy()[:, : regimes.uses_z]
    )
    truth = js.Model("y ~ x", mechanism).fit(frame).core

    def replicate(key):
        sample = core.simulate(truth, key, design).sample
        estimate = core.fit(template, sample)
        return sample.y, estimate.loglik, 2 * (estimate.loglik - core.fit(linear, sample).loglik)

    y, loglik, statistic = jax.jit(jax.vmap(replicate))(jax.random.split(jax.random.key(0), 12))
    many = js.Model("y ~ x", mechanism).fit_many({"y": y, "x": frame.x, "z": frame.z})
    assert_allclose(loglik, many.loglike, atol=1e-5)
    assert jnp.all(statistic > 20)


def test_a_bad_sample_is_named_before_anything_is_fitted():
    data = stacked([switching_data("markov", seed) for seed in range(5)])
    data["x"][3, 70] = np.nan
    with pytest.raises(js.InputError, match="'x' is missing at row 70 of sample 3"):
        js.Model("y ~ x", js.Markov()).fit_many(data)


def test_a_sample_that_cannot_be_fitted_is_flagged_and_spares_the_rest():
    data = stacked([switching_data("threshold", seed) for seed in range(3)])
    data["z"][1] = np.arange(150) == 7
    assert js.Model("y ~ x", js.Threshold(z="z")).fit_many(data).converged.tolist() == [True, False, True]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_single_fits_effort_under_vmap_gives_each_sample_its_own_fit(x64):
    template, frames = js.core.blank_model(js.core.markov(2, 1)), [switching_data("markov(z)", s, 48) for s in (1, 2)]
    y, z = (np.array([frame[name] for frame in frames]) for name in "yz")
    logliks = jax.jit(jax.vmap(lambda y, z: js.core.fit(template, js.core.make_sample(y, z=z), effort="single").loglik))
    np.testing.assert_allclose(logliks(y, z), logliks(y[::-1], z[::-1])[::-1], rtol=0, atol=1e-9)
    assert logliks(y, z) == pytest.approx(
        [js.Model("y ~ 1", js.Markov(z="z")).fit(f).loglike for f in frames], abs=1e-4
    )
