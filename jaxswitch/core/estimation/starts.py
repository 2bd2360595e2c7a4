"""Starting points, in standard units.

A start gives each regime a guess at its own observations and fits the regimes by least squares.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.core.estimation.guesses import Guess, Guesses, HashedRandom, clustered_levels
from jaxswitch.core.estimation.least_squares import products_by_regime, regress, regression_columns
from jaxswitch.core.estimation.standardise import Standardised
from jaxswitch.core.models.base import AbstractRegimes
from jaxswitch.core.models.families.gaussian import SMALLEST_VARIANCE, Gaussian
from jaxswitch.core.models.regimes.latent import LatentRegimes
from jaxswitch.core.models.regimes.smooth import SmoothTransition
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.linalg import identity, outer, sweep
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.loops import add, largest, leading, select, time_sum

_PLAIN_STARTS = 3  # the first starts split the sample evenly and assume persistent regimes
_PROBIT_SCALE = 1.7


def softened(regimes: AbstractRegimes, steepest: Array | float) -> LatentRegimes:
    """The same boundaries, with each row's slopes scaled down to at most `steepest`."""
    assert isinstance(regimes, LatentRegimes)
    size = jnp.maximum(largest(largest(jnp.abs(regimes.slopes), 2), 1), largest(jnp.abs(regimes.line[:, :, 0]), 1) / 3)
    index = regimes.index * jnp.minimum(steepest / size, 1)[:, None, None]
    return dataclasses.replace(regimes, index=index, centre=None if regimes.centre is None else 0 * regimes.centre)


class Whitened(NamedTuple):
    """The autoregression of the linear model's residuals."""

    ar: Array
    sigma: Array
    shocks: Array

    @classmethod
    def of(cls, template: Switching, sample: Sample) -> "Whitened":
        lags = jnp.roll(template.mean.windows(sample).y, -1, axis=1) * sample.mask[:, None]
        swept = sweep(time_sum(lambda row: outer(row, row), lags), template.mean.memory)
        ar, sigma = swept[:-1, -1], jnp.sqrt(jnp.maximum(swept[-1, -1] / sample.mask.sum(0), SMALLEST_VARIANCE))
        return cls(ar, sigma, (lags[:, -1] - add(ar * lags[:, :-1], 1)) / sigma)

    def restore(self, model: Switching) -> Switching:
        """A model of the shocks, as one of the residuals."""
        assert isinstance(model.family, Gaussian)
        switching, common = model.mean.switching * self.sigma, model.mean.common * self.sigma
        mean = dataclasses.replace(model.mean, switching=switching, common=common, ar=model.mean.ar + self.ar)
        return model.replace(mean=mean, family=model.family.rescaled(1 / self.sigma))


class Hints(NamedTuple):
    """What all the starts of a sample share."""

    baseline: Array
    working: Sample | None  # where it is not the sample itself
    whitened: Whitened | None
    levels: Array | None  # (regime - 1, sample): where clusters of residuals meet

    @classmethod
    def of(cls, baseline: Switching, standard: Standardised) -> "Hints":
        working, many = standard.working, baseline.k > 3 and baseline.regimes.is_latent
        return cls(
            baseline.vector,
            None if baseline.family.affine else working,
            Whitened.of(baseline, working) if baseline.mean.memory else None,
            clustered_levels(working.y[:, 0] if baseline.mean.responses else working.y, working.mask, baseline.k)
            if many
            else None,
        )


def _fitted(baseline: Switching, working: Sample, shares: Array) -> tuple[Switching, Array]:
    """Least squares, and each regime's count, for rows with (time, regime, lane) shares or (time, lane) regimes."""
    trace = 0.002 / working.mask.sum(0)  # of every row, which keeps a regime that claims too few from being singular
    shares = shares if shares.ndim > 2 else shares[:, None] == leading(np.arange(baseline.k), 1)
    products, counts = products_by_regime(
        regression_columns(baseline, working), (shares + trace) * working.mask[:, None]
    )
    return regress(baseline, products, counts, 0.004, rounds=1).model, counts


def _smooth(baseline: Switching, working: Sample, random: HashedRandom, number: Array) -> Switching:
    """Each candidate z in turn, with centres that fill their range evenly."""
    regimes, others = baseline.regimes, baseline.k - 1
    assert isinstance(regimes, SmoothTransition)
    count, turn = len(regimes.variable), number // len(regimes.variable)
    places = (turn * leading(np.sqrt(np.arange(others) + 1.25) - 0.5, 1) + 0.5 + random.roll(others) / (turn + 2)) % 1
    regimes = dataclasses.replace(
        regimes,
        log_gamma=jnp.log(random.log_uniform(0.7 if regimes.shape == "logistic" else 0.02, 150.0, others)),
        centres=jnp.sort(2 * places - 1, axis=0),
        variable=1.0 * (leading(np.arange(count), 1) == number % count),
    )
    model = baseline.replace(regimes=regimes).with_fixed(baseline)
    return _fitted(model, working, jax.vmap(model.regimes.weights)(working.z))[0]  # ty: ignore[missing-attribute]


def _chain(
    regimes: LatentRegimes, guesses: Guesses, shares: Array, random: HashedRandom, alternating: bool
) -> LatentRegimes:
    """The rule without slopes that suits the guessed regimes."""
    k, guess = regimes.k, guesses.guess
    # Regimes made of stretches of time are persistent. Others may even alternate.
    stay = jnp.where(guesses.plain, 0.8, jnp.clip(2.0 * random.roll(k - 1) ** (1 + alternating) - 0.8, -0.8, 0.95))
    stay = jnp.where((stay > -0.5) & (stay < 0), 0, stay)
    stay = jnp.where(guess == Guess.SPELL, 1 - 2 / guesses.spell, stay)
    stay = jnp.where((guess == Guess.BLOCKS) & (guesses.block > 2), 1 - 1 / guesses.block, stay)
    stay = jnp.concatenate([largest(stay)[None], stay])[: regimes.rows, None] * (regimes.rows > 1)
    matrix = jnp.maximum(stay * identity(k, 1)[: regimes.rows] + (1 - stay) * shares, 0.02 * shares)
    line = jnp.log(matrix[:, 1:] / matrix[:, :1])[:, :, None] / (_PROBIT_SCALE if regimes.link == "probit" else 1)
    return regimes.with_line(line)


def _with_slopes(model: Switching, best: Switching, guesses: Guesses, random: HashedRandom) -> Switching:
    """Give some rows steep slopes. Some starts vary the `best` point so far instead."""
    regimes, plain, edges = model.regimes, guesses.plain, guesses.edges
    assert isinstance(regimes, LatentRegimes)
    rows, others, on_z = regimes.rows, regimes.k - 1, guesses.guess == Guess.COVARIATE
    edge = jnp.where(on_z & (random.roll(rows, others) < 0.6), edges[:, 0], edges[:, 1:].swapaxes(0, 1))
    slope = random.log_uniform(1.0, 60.0, rows, others)
    steep = jnp.concatenate([-edge[:, :, None], jnp.broadcast_to(guesses.axis, (rows, *guesses.axis.shape))], axis=2)
    steep = regimes.with_line(steep * slope[:, :, None]).index
    use_steep = (on_z | (random.roll(rows, others) < 0.3)) & ~plain
    fresh = dataclasses.replace(regimes, index=jnp.where(use_steep[:, :, None], steep, regimes.index))

    kept = softened(best.regimes, random.log_uniform(2.0, 200.0, rows))
    flip = jnp.sign(random.signed(rows, 1, 1))
    varied = dataclasses.replace(kept, index=jnp.where(random.roll(rows, others, 1) < 0.5, flip * steep, kept.index))
    return select(~plain & (random.roll() < 0.4), best.replace(regimes=varied), model.replace(regimes=fresh))


def start(template: Switching, sample: Sample, seed: Array, number: Array, incumbent: Array, hints: Hints) -> Array:
    """Start `number` of each lane."""
    baseline, working, whitened = template.with_vector(hints.baseline), hints.working or sample, hints.whitened
    random, plain = HashedRandom(seed, number), number < _PLAIN_STARTS

    def scattered(model: Switching) -> Switching:
        rule, family = (part.scattered(random.signed) for part in (model.regimes, model.family))
        return select(number == 0, model, model.replace(regimes=rule, family=family)).with_fixed(baseline)

    if not baseline.regimes.is_latent:
        return scattered(_smooth(baseline, working, random, number)).vector
    if whitened is not None:
        # Most guesses look at the shocks. Regimes that last show better in the residuals themselves.
        whitened = select(number % 4 == 0, Whitened(0 * whitened.ar, 1 + 0 * whitened.sigma, working.y), whitened)
        working = working._replace(y=whitened.shocks)
    guesses = Guesses(baseline, working, random, number, plain, hints.levels)
    model, counts = _fitted(baseline, working, guesses.path)
    model = model if whitened is None else whitened.restore(model)
    if isinstance(baseline.regimes, LatentRegimes):
        # Alternation matters most beside autoregressive errors, where it stands in for a moving average.
        shares = (counts + 1) / (working.mask.sum(0) + baseline.k)
        model = model.replace(regimes=_chain(baseline.regimes, guesses, shares, random, bool(baseline.mean.memory)))
        if baseline.regimes.uses_z:
            model = _with_slopes(model, template.with_vector(incumbent), guesses, random)
    return scattered(model).vector
