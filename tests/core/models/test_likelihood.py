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
from jaxswitch.core.estimation.decoding import quantile_residuals
from jaxswitch.core.estimation.derivatives import derivatives
from jaxswitch.core.estimation.e_step import e_step
from jaxswitch.core.estimation.standardise import standardise
from tests.support import sampled

pytestmark = pytest.mark.usefixtures("x64", "unoptimised")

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
    "smooth t": core.blank_model(core.smooth(3), [True, False], switching_variance=True, family="t"),
    "exponential poisson": core.blank_model(core.smooth(transition="exponential"), [True, True], family="poisson"),
    "duration, AR errors": core.blank_model(core.markov(duration=4), [True, False], error_ar=1),
    "duration(z)": core.blank_model(core.markov(3, 1, duration=2, fixed_probabilities=((0, 2, 0.0),)), [True, True]),
    "endogenous": core.blank_model(core.markov(2, 1, endogenous=True), [True, False], switching_variance=True),
    "three responses": core.blank_model(
        core.markov(initial="estimated"), [True, False], switching_variance=True, responses=3
    ),
    "fixed probabilities, t, with gaps": core.blank_model(
        core.markov(3, initial=(0.3, 0.7, 0.0), fixed_probabilities=((1, 0, 0.0), (2, 2, 0.6))),
        [True, True],
        family="t",
        responses=2,
    ),
}
each_shape = pytest.mark.parametrize("name", SHAPES)
some_shapes = pytest.mark.parametrize("name", sampled(SHAPES, 2))


def random_case(name, length=6):
    template, rng = SHAPES[name], np.random.default_rng(len(name))
    given = ("thresholds", "variable", "centre")
    model = template.map_arrays(
        lambda _, field, a: jnp.asarray(a if field in given else a + 0.6 * rng.normal(size=a.shape))
    )
    rule = template.regimes
    covariates = rule.slopes.shape[2] if isinstance(rule, core.LatentRegimes) else len(rule.variable)
    x = np.column_stack([np.ones(length), rng.normal(size=length)])
    y = 1.0 * rng.poisson(2, length) if "poisson" in name else rng.normal(size=(length, *template.mean.responses))
    y[2:4] *= np.nan if "gaps" in name else 1
    return model, core.make_sample(y, x, rng.normal(size=(length, covariates)), skip=template.mean.memory)


def latent_index(rule, z):
    return np.asarray(rule.coefficients) @ (np.append(1, z) if rule.centre is None else z - np.asarray(rule.centre))


def transition(rule, z):
    """(regime left, age, regime entered); for a smooth transition, the weights."""
    k = rule.k
    if isinstance(rule, core.ThresholdRegimes):
        rows = np.eye(k)[(z[:1] > rule.thresholds).sum() if k > 1 else 0]
    elif isinstance(rule, core.SmoothTransition):
        steps = np.exp(rule.log_gamma) * (z - rule.centres) ** (1 if rule.shape == "logistic" else 2)
        inner = np.exp(-steps[0])
        rows = scipy.special.softmax(np.append(0, steps).cumsum()) if rule.shape == "logistic" else [inner, 1 - inner]
    elif rule.link == "probit":
        rows = scipy.special.ndtr(latent_index(rule, z) * [-1, 1])[:, None]
    else:
        rows = np.exp(np.pad(latent_index(rule, z), ((0, 0), (1, 0))))[:, None]
        if isinstance(rule, core.DurationRegimes):
            rows = rows * np.exp(np.diag(rule.ageing)[:, None] * np.arange(1, rule.ages + 1)[:, None])
        given = rule.fixed_matrix[:, None]
        rows = np.where(np.isnan(given), rows, 0)
        rows = rows / rows.sum(2, keepdims=True) * (1 - np.nansum(given, 2, keepdims=True)) + np.nan_to_num(given)
    return np.broadcast_to(rows, (k, rule.ages, k))


def long_run_distribution(moves):
    """Of (regime, age)."""
    k, ages, _ = moves.shape
    matrix = np.zeros((k, ages, k, ages))
    for left, age, entered in np.ndindex(moves.shape):
        matrix[left, age, entered, min(age + 1, ages - 1) * (left == entered)] = moves[left, age, entered]
    return np.linalg.matrix_power(matrix.reshape(k * ages, -1), 2**20)[0].reshape(k, ages)


def density(model, y, location, weights):
    """(path,) densities, and shocks, for (path, regime) weights on the family's parameters."""
    family = model.family
    if isinstance(family, core.Poisson):
        return scipy.stats.poisson.pmf(y, np.exp(location)), None
    df = np.exp(family.log_df[0]) if isinstance(family, core.StudentT) else np.inf
    if not model.mean.responses:
        sigma = np.exp(weights @ np.broadcast_to(family.log_sigma, model.k))
        return scipy.stats.t.pdf(y, df, location, sigma), (y - location) / sigma
    values = []
    for log_sigma, lower in zip(family.log_sigma, family.lower):
        triangle = np.eye(len(y))
        triangle[np.tril_indices(len(y), -1)] = lower
        root = np.linalg.inv(triangle) * np.exp(log_sigma)
        values.append(scipy.stats.multivariate_t(0 * y, root @ root.T, df).pdf(y - location))
    return (weights.T * values).sum(0), None


def enumerate_paths(model, sample):
    """Every path, and its joint probability with the responses up to each row and before each row."""
    y, x, z, mask = map(np.asarray, sample)
    k, rule, length = model.k, model.regimes, len(y)
    paths = np.array(list(itertools.product(range(k), repeat=length)))
    matrices = np.array([transition(rule, row) for row in z])
    weights = np.eye(k)[paths] if rule.kind != "smooth" else np.broadcast_to(matrices[:, 0, 0], (*paths.shape, k))
    errors = y - np.einsum("ptj,jc...,tc->pt...", weights, model.mean.coefficients, x)
    ar = np.broadcast_to(model.mean.ar, (k, model.mean.memory))
    means = y - errors + sum(ar[paths, lag] * np.roll(errors, lag + 1, 1) for lag in range(model.mean.memory))
    distributions = [density(model, y[t], means[:, t], weights[:, t]) for t in range(length)]
    first = getattr(rule, "given_initial", None)
    if getattr(rule, "initial_logits", None) is not None:
        first = scipy.special.softmax(np.append(0, rule.initial_logits))

    joint = np.zeros((len(paths), length + 1))
    for (left, age), chance in np.ndenumerate(long_run_distribution(matrices[0])):
        moves, densities = np.ones((2, len(paths), length + 1))
        for t, (regime, (values, shocks)) in enumerate(zip(paths.T, distributions)):
            moves[:, t] = matrices[t, left, age, regime] if t or first is None else np.take(first, regime)
            if not rule.exogenous:
                rho = np.tanh(rule.dependence)
                given_y = (latent_index(rule, z[t])[left, 0] + rho * shocks) / np.sqrt(1 - rho**2)
                values = values * scipy.special.ndtr((2 * regime - 1) * given_y) / moves[:, t]
            densities[:, t + 1] = values ** mask[t]
            left, age = regime, np.minimum(age + 1, rule.ages - 1) * (regime == left)
        joint += chance * moves.prod(1)[:, None] * densities.cumprod(1)
    return paths, joint[:, 1:], joint[:, :-1]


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
    if model.regimes.ages == 1 and model.regimes.exogenous:  # else the best path includes a state before the sample
        assert path.tolist() == paths[joint[:, -1].argmax()].tolist()


def block(tree):
    return jax.tree.map(lambda a: jnp.asarray(a)[..., None], tree)


@some_shapes
def test_estimators_gradient_equals_autodiff(name):
    model, sample = random_case(name, 30)
    value, gradient = jax.jit(jax.value_and_grad(core.Switching.loglik))(model, sample)
    found = jax.jit(lambda m, s: e_step(m, s)[:2])(*block((model, sample)))
    assert_allclose(found[0][0], value, 1e-12)
    assert_allclose(found[1][:, 0], gradient.vector, atol=1e-9)


@pytest.mark.parametrize("name", sampled(["independent", "markov(z) probit", "hamilton", "duration, AR errors"], 2))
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


@pytest.mark.parametrize("name", ["smooth t", "endogenous", "three responses"])
def test_quantile_residuals_of_simulated_samples_are_standard_normal(name):
    model, template = random_case(name, 4000)
    values = quantile_residuals(model, jax.jit(lambda: core.simulate(model, jax.random.key(1), template).sample)())
    assert all(scipy.stats.kstest(column, "norm").pvalue > 0.01 for column in values.reshape(4000, -1).T)


@pytest.mark.slow
@pytest.mark.exhaustive  # the contract test does this for each part
@some_shapes
def test_simulated_samples_have_scores_of_mean_zero(name):
    """The simulator and the likelihood describe one model."""
    model, template = random_case(name, 40)

    def score(key):
        return jax.grad(core.Switching.loglik)(model, core.simulate(model, key, template).sample).vector

    scores = np.asarray(jax.jit(jax.vmap(score))(jax.random.split(jax.random.key(0), 4000)))
    if model.mean.memory:  # the first errors are taken as given, which tells the likelihood nothing of regimes
        scores = scores[:, -len(model.family.log_sigma) :]
    assert (np.abs(scores.mean(0)) <= 4 * scores.std(0) / np.sqrt(len(scores))).all()
    assert scores.std(0).max() > 1


@pytest.mark.slow
def test_an_optax_loop_reaches_the_estimators_optimum():
    template = core.blank_model(core.markov(), switching_variance=True)
    truth = template.with_vector(jnp.array([-2.0, 2.0, 0.0, 3.0, 0.0, 0.3]))
    sample = core.simulate(truth, jax.random.key(1), core.make_sample(jnp.zeros(150))).sample
    optimiser = optax.adam(optax.cosine_decay_schedule(0.05, 600))

    def step(state, _):
        updates, memory = optimiser.update(jax.grad(lambda m: -m.loglik(sample))(state[0]), state[1])
        return (optax.apply_updates(state[0], updates), memory), None

    optimised = jax.lax.scan(step, (truth, optimiser.init(truth)), length=600)[0][0]
    estimate = jax.jit(lambda: core.fit(template, sample))()
    assert optimised.loglik(sample) == pytest.approx(float(estimate.loglik), abs=1e-5)
    assert estimate.model.loglik(sample) == pytest.approx(float(estimate.loglik), abs=1e-9)


def test_32_bits_are_refused_with_the_fix():
    model, sample = random_case("markov")
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="enable_x64"):
        jax.jit(core.Switching.loglik)(*jax.tree.map(np.asarray, (model, sample)))


def test_the_array_layer_refuses_other_shapes_and_a_derivative_of_the_fit(x64):
    model, y = core.blank_model(core.markov(2, 1)), np.random.default_rng(0).normal(size=(50, 2))
    sound = core.make_sample(y[:, 0], z=y[:, 1])
    faults = {
        "1 x column.* has 2": lambda: model.loglik(core.make_sample(y[:, 0], y, y[:, 1])),
        "1 z column.* has 0": lambda: model.probabilities(core.make_sample(y[:, 0])),
        "1 response column.* has 2": lambda: core.fit(model, sound._replace(y=y)),
        "a row for every period": lambda: core.make_sample(y[:, 0], y[1:]),
        "7 parameters, and the vector has 9": lambda: model.with_vector(np.zeros(9)),
        "no derivative": lambda: jax.grad(lambda y: core.fit(model, sound._replace(y=y)).loglik)(sound.y),
    }
    for message, call in faults.items():
        with pytest.raises(ValueError, match=message):
            call()
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        strict = jax.jit(jax.grad(lambda vector: model.with_vector(vector).loglik(sound)))(np.ones(7))
    assert_allclose(strict, jax.jit(jax.grad(lambda vector: model.with_vector(vector).loglik(sound)))(np.ones(7)))
