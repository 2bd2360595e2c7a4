"""The array layer against brute force: every path of regimes, written out."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

from jaxswitch import core
from jaxswitch.estimation.derivatives import derivatives
from jaxswitch.estimation.expectation import expect
from jaxswitch.estimation.scaling import standardise

pytestmark = pytest.mark.usefixtures("x64")

SHAPES = {
    "linear": core.blank_model(None, [True, True]),
    "threshold": core.blank_model(core.threshold(3, at=[-0.4, 0.5]), [True, False], switching_variance=True),
    "threshold, AR errors": core.blank_model(core.threshold(at=0.0), [True, True], error_ar=1),
    "independent": core.blank_model(core.independent(3), [True, True], switching_variance=True),
    "independent(z) at": core.blank_model(core.independent(2, 1, "probit", at=0.3), [False, True]),
    "independent(z), AR errors": core.blank_model(core.independent(2, 2), [True, False], error_ar=2),
    "markov": core.blank_model(core.markov(3), [True, False], switching_variance=True),
    "markov(z)": core.blank_model(core.markov(3, 2), [True, True]),
    "markov(z) probit": core.blank_model(core.markov(2, 1, "probit"), [True, True], switching_variance=True),
    "hamilton": core.blank_model(
        core.markov(2, 1), [True, False], error_ar=2, switching_ar=True, switching_variance=True
    ),
}
each_shape = pytest.mark.parametrize("name", SHAPES)


def random_case(name, length=6):
    like, rng = SHAPES[name], np.random.default_rng(len(name))
    model = like.with_vector(jnp.asarray(0.6 * rng.normal(size=len(like.vector))))
    if isinstance(like.regimes, core.Cuts):
        regimes, covariates = like.regimes, len(like.regimes.variable)
    else:
        regimes, covariates = (
            core.Latent(model.regimes.index, like.regimes.centre, like.regimes.link),
            like.regimes.slopes.shape[2],
        )
    x = np.column_stack([np.ones(length), rng.normal(size=length)])
    sample = core.make_sample(rng.normal(size=length), x, rng.normal(size=(length, covariates)), skip=like.mean.memory)
    return core.Switching(regimes, model.mean, model.family), sample


def transition(regimes, z):
    k = regimes.k
    if isinstance(regimes, core.Cuts):
        return np.tile(np.eye(k)[(z[:1] > regimes.thresholds).sum() if k > 1 else 0], (k, 1))
    index = np.asarray(regimes.index) @ (np.append(1, z) if regimes.centre is None else z - regimes.centre)
    if regimes.link == "probit":
        rows = scipy.special.ndtr(np.hstack([-index, index]))
    else:
        rows = scipy.special.softmax(np.pad(index, ((0, 0), (1, 0))), axis=1)
    return np.broadcast_to(rows, (k, k))


def enumerate_paths(model, sample):
    """Every path, and its joint probability with the responses up to each row and before each row."""
    y, x, z, mask = map(np.asarray, sample)
    k, time = model.k, np.arange(len(y))
    paths = np.array(list(itertools.product(range(k), repeat=len(y))))
    matrices = np.array([transition(model.regimes, row) for row in z])
    first = np.linalg.matrix_power(matrices[0], 4096)[0]
    prior = first[paths[:, 0]] * matrices[time[1:], paths[:, :-1], paths[:, 1:]].prod(1)
    errors = y - (np.asarray(model.mean.coefficients)[paths] * x).sum(2)
    ar = np.broadcast_to(model.mean.ar, (k, model.mean.memory))
    shocks = errors - sum(ar[paths, lag] * np.roll(errors, lag + 1, 1) for lag in range(model.mean.memory))
    sigma = np.broadcast_to(np.exp(model.family.log_sigma), k)[paths]
    densities = scipy.stats.norm.pdf(shocks, scale=sigma) ** mask
    joint = prior[:, None] * densities.cumprod(1)
    return paths, joint, np.column_stack([prior, joint[:, :-1]])


@each_shape
def test_filter_equals_enumeration(name):
    model, sample = random_case(name)
    paths, joint, before = enumerate_paths(model, sample)
    here = paths[:, :, None] == np.arange(model.k)
    terms, found, path = jax.jit(lambda m, s: (m.loglik_terms(s), m.probabilities(s), m.most_likely_path(s)))(
        model, sample
    )
    assert_allclose(np.cumsum(terms), np.log(joint.sum(0)), atol=1e-10)
    for ours, weights in zip(found, (before, joint, joint[:, -1:])):
        assert_allclose(ours, (here * weights[:, :, None]).sum(0) / weights.sum(0)[:, None], atol=1e-10)
    assert path.tolist() == paths[joint[:, -1].argmax()].tolist()


def block(tree):
    return jax.tree.map(lambda a: jnp.asarray(a)[..., None], tree)


@each_shape
def test_estimators_gradient_equals_autodiff(name):
    model, sample = random_case(name, 30)
    value, gradient = jax.jit(jax.value_and_grad(core.Switching.loglik))(model, sample)
    found = jax.jit(lambda m, s: expect(m, s)[0][:2])(*block((model, sample)))
    assert_allclose(found[0][0], value, 1e-12)
    assert_allclose(found[1][:, 0], gradient.vector, atol=1e-9)


@pytest.mark.parametrize("name", ["independent", "markov(z) probit", "hamilton"])
def test_scores_and_hessian_equal_those_of_the_plain_filter(name):
    model, sample = block(random_case(name, 30))
    found = derivatives(model, sample, np.asarray(1e-3))
    standard = standardise(model, sample)
    inner, data = jax.tree.map(lambda a: a[..., 0], (standard.inward.convert(model), standard.sample))
    scores = jax.jit(jax.jacfwd(lambda v: inner.with_vector(v).loglik_terms(data)))(inner.vector)
    hessian = jax.jit(jax.hessian(lambda v: inner.with_vector(v).loglik(data)))(inner.vector)
    assert_allclose(found.scores[..., 0], scores, atol=1e-8)
    assert_allclose(found.hessian[..., 0], hessian, atol=1e-7)


def test_an_outlier_leaves_everything_finite():
    model, sample = random_case("markov", 200)
    sample = sample._replace(y=sample.y.at[100].set(1e4))
    results = jax.jit(lambda m: (jax.value_and_grad(core.Switching.loglik)(m, sample), m.probabilities(sample)))(model)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))


def test_filtered_probabilities_do_not_look_ahead():
    model, sample = random_case("hamilton", 60)
    probabilities = jax.jit(model.probabilities)
    old, new = probabilities(sample), probabilities(sample._replace(y=sample.y.at[40:].add(3.0)))
    assert_allclose(new.filtered[:40], old.filtered[:40], atol=1e-14)
    assert_allclose(new.predicted[:41], old.predicted[:41], atol=1e-14)
    assert not np.allclose(new.smoothed[39], old.smoothed[39])


@each_shape
def test_simulated_samples_have_scores_of_mean_zero(name):
    """The simulator and the likelihood describe one model."""
    model, like = random_case(name, 40)

    def score(key):
        return jax.grad(core.Switching.loglik)(model, core.simulate(model, key, like).sample).vector

    scores = np.asarray(jax.jit(jax.vmap(score))(jax.random.split(jax.random.key(0), 4000)))
    if model.mean.memory:  # the first errors are taken as given, which tells the likelihood nothing of regimes
        scores = scores[:, -len(model.family.log_sigma) :]
    assert (np.abs(scores.mean(0)) <= 4 * scores.std(0) / np.sqrt(len(scores))).all()
    assert scores.std(0).max() > 1


def test_an_optax_loop_reaches_the_estimators_optimum():
    like = core.blank_model(core.markov(), switching_variance=True)
    truth = like.with_vector(jnp.array([-2.0, 2.0, 0.0, 3.0, 0.0, 0.3]))
    sample = core.simulate(truth, jax.random.key(1), core.make_sample(jnp.zeros(150))).sample
    optimiser = optax.adam(optax.cosine_decay_schedule(0.05, 600))

    def step(state, _):
        updates, memory = optimiser.update(jax.grad(lambda m: -m.loglik(sample))(state[0]), state[1])
        return (optax.apply_updates(state[0], updates), memory), None

    climbed = jax.lax.scan(step, (truth, optimiser.init(truth)), length=600)[0][0]
    estimate = jax.jit(lambda: core.fit(like, sample))()
    assert climbed.loglik(sample) == pytest.approx(float(estimate.loglik), abs=1e-5)
    assert estimate.model.loglik(sample) == pytest.approx(float(estimate.loglik), abs=1e-9)


def test_32_bits_are_refused_with_the_fix():
    model, sample = random_case("markov")
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="enable_x64"):
        jax.jit(core.Switching.loglik)(*jax.tree.map(np.asarray, (model, sample)))
