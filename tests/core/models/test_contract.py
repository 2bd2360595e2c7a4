"""What every part must do. A part that is added to the package is tested here, or the first test fails."""

import dataclasses
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxswitch as js
from experiments.audits.families import Bowl, Logistic
from jaxswitch import core, registry
from jaxswitch.core.estimation.objective import method_for
from jaxswitch.core.models.families.garch import WithVariance
from jaxswitch.core.models.families.negative_binomial import LogNormalRates
from jaxswitch.core.models.means.splines import Splines
from jaxswitch.core.models.regimes.endogenous import SelectedNormal
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.devices import host
from jaxswitch.core.runtime.plan import GPU, Place, placed
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.table import FrameTable
from jaxswitch.estimation import parameters
from jaxswitch.estimation.assembly import specification_of
from tests.support import manuals_families, slow_if, switching_data, with_params

pytestmark = [pytest.mark.usefixtures("unoptimised"), pytest.mark.filterwarnings("ignore::jaxswitch.errors.FitWarning")]


class ScaledLogistic(core.AbstractDistribution):
    """A family that is fitted in standard units, and must be converted back."""

    log_scale: float = 0.0

    def log_density(self, y, location):
        return jax.scipy.stats.logistic.logpdf(y, location, jnp.exp(self.log_scale))

    def draw(self, key, location):
        return location + jnp.exp(self.log_scale) * jax.random.logistic(key)

    def rescaled(self, scale):
        return self.replace(log_scale=self.log_scale - jnp.log(scale))


class WronglyScaled(ScaledLogistic):
    def rescaled(self, scale):
        return self


FORMULA = "y ~ lag(y, 1)"
MODELS = {
    name: js.Model(FORMULA, js.Markov(), family=name, trials=12 if "binomial" in name.split("-") else None)
    for name in registry.FAMILIES
}
MODELS |= {
    name: js.Model(FORMULA, registry.mechanism_class(name)(z="z"))
    for name in registry.MECHANISMS_IN_TEXT
    if name != "none"
}
MODELS |= {
    "duration": js.Model(FORMULA, js.Markov(duration=3)),
    "endogenous": js.Model(FORMULA, js.Markov(endogenous=True)),
    "custom": js.Model(FORMULA, js.Custom(z="z", rule=Bowl()), family=Logistic()),
    "subclass": js.Model(FORMULA, js.Threshold(z="z"), family=ScaledLogistic()),
    "garch": js.Model("y ~ 1", js.Independent(), family=manuals_families()[0]()),
    "gjr": js.Model("y ~ 1", js.Markov(), switching="none", variance="gjr", family="t", common="beta"),
    "garch and mean": js.Model("y ~ 1", js.Markov(), variance="garch"),
}


def is_exhaustive(name):
    return name in ("garch", "beta-binomial")


each_part = pytest.mark.parametrize("name", slow_if(lambda name: name not in ("t", "subclass"), MODELS, is_exhaustive))


def data_for(model):
    """The sample of the test of every combination, so that the two share their compiled programs."""
    data = switching_data("markov(z)", 0, 46, gap=4.0)
    return data.assign(y=data.y.abs().round()) if model.is_discrete else data


def template_of(model):
    return specification_of(model, model.design_for(FrameTable(data_for(model)))).template


def concrete_parts(base=core.AbstractPart):
    for part in base.__subclasses__():
        yield from concrete_parts(part)
        if part.__module__.startswith("jaxswitch") and not (inspect.isabstract(part) or "Abstract" in part.__name__):
            yield part


def test_every_part_of_the_package_is_held_to_the_contract():
    tested = {type(part) for model in MODELS.values() for part in template_of(model).parts}
    never_estimated = {Splines, SelectedNormal, WithVariance, LogNormalRates}
    assert set(concrete_parts()) - never_estimated <= tested


@each_part
def test_a_fits_parameters_give_its_likelihood_by_name_and_in_any_units(name):
    model = MODELS[name]
    data = data_for(model)
    fit = model.fit(data, starts=6)
    assert fit.decoded.terms.sum() == pytest.approx(fit.loglike, abs=1e-6)
    assert fit.params.index.is_unique and len(fit.params) >= fit.nparams - 2 * fit.estimate.sharp.sum()

    family = fit.core.family
    scale = 1000.0 if family.has_units else 1.0
    converted = data.assign(y=scale * data.y + (5 if family.has_units else 0))
    converted = converted if fit.core.regimes.is_custom else converted.assign(z=0.01 * data.z + 3)
    again = model.fit(converted, starts=6)
    assert again.loglike + fit.nobs * np.log(scale) == pytest.approx(fit.loglike, abs=1e-4)
    assert again.decoded.terms.sum() == pytest.approx(again.loglike, abs=1e-6)


def random_point(model):
    template, rng = template_of(model), np.random.default_rng(0)
    return template.map_arrays(lambda _, name, a: a if name == "variable" else a + 0.3 * rng.normal(size=a.shape))


@each_part
def test_names_round_trip(name, x64):

    model, point = MODELS[name], random_point(MODELS[name])
    design = model.design_for(FrameTable(data_for(model)))
    named = {p.name: p.read(core.natural(point)) for p in parameters.estimated(design, specification_of(model, design))}
    fit = with_params(model, {key: float(value) for key, value in named.items()}, data_for(model))
    assert_allclose(fit.core.vector, point.vector, atol=1e-9)


@each_part
def test_simulated_scores_have_mean_zero_and_the_fast_gradient_is_theirs(name, x64):
    """The simulator, the likelihood and the estimator's objective describe one model."""
    point, rng = random_point(MODELS[name]), np.random.default_rng(1)
    x, z = rng.normal(size=(30, len(point.mean.switches))), rng.normal(size=(30, point.regimes.columns))
    like = core.make_sample(np.ones(30), x, z, skip=point.presample)

    @compiled
    def scores_of(point, like, seeds):
        samples = jax.vmap(lambda seed: core.simulate(point, jax.random.key(seed), like).sample, out_axes=-1)(seeds)
        scores = jax.vmap(lambda sample: jax.grad(core.Switching.loglik)(point, sample).vector, -1)(samples)
        return scores, method_for(point)(point.broadcast(seeds.shape), samples).gradient.T

    scores, fast = scores_of(point, like, np.arange(2000))
    assert_allclose(fast, scores, atol=1e-8)
    assert (np.abs(scores.mean(0)) <= 4 * scores.std(0) / np.sqrt(len(scores))).all() and scores.std(0).max() > 1


@each_part
def test_the_gpus_plan_gives_the_definitions_gradient(name, x64):
    point, data = random_point(MODELS[name]), data_for(MODELS[name])
    x, y = (
        np.ones((len(data), len(point.mean.switches))),
        data.y.where(data.index != 20) if not point.presample else data.y,
    )
    sample = core.make_sample(y.to_numpy(), x, data[["z"]].to_numpy()[:, : point.regimes.columns], skip=point.presample)

    @compiled
    def evaluated(point, sample):
        return method_for(point)(*index_batch((point, sample), None)).gradient

    with placed(Place(host(), GPU)):
        gradient = evaluated(point, sample)[:, 0]
    assert_allclose(gradient, compiled(jax.grad(core.Switching.loglik))(point, sample).vector, atol=1e-8)


@pytest.mark.slow
def test_a_family_that_converts_its_units_wrongly_is_refused():
    with pytest.raises(js.InputError, match=r"rescaled\(scale\) gives the family of y / scale"):
        dataclasses.replace(MODELS["subclass"], family=WronglyScaled()).fit(data_for(MODELS["subclass"]))


def test_a_changed_constant_gets_a_program_of_its_own():
    class Shifted(core.AbstractDistribution):
        def log_density(self, y, location):
            return jax.scipy.stats.norm.logpdf(y, location, scale)

    data, logliks = data_for(MODELS["gaussian"]), []
    for scale in (1.0, 2.0):
        fit = with_params(js.Model("y ~ 1", family=Shifted()), {"Intercept": 0}, data)
        logliks.append(fit.decoded.terms.sum() + 46 * np.log(scale * np.sqrt(2 * np.pi)))
    assert logliks == pytest.approx(-0.5 * np.sum(data.y**2) / np.array([1, 4]))
