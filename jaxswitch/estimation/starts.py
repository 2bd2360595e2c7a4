"""Starting points, in standard units.

A start gives each regime a guess at its own observations and fits the regimes by least squares.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxswitch.estimation.guesses import Dice, Guess, Guesses, clustered_levels
from jaxswitch.estimation.least_squares import products_by_regime, regress, regression_columns
from jaxswitch.estimation.scaling import Standardised
from jaxswitch.numerics.arrays import Array
from jaxswitch.numerics.linalg import identity, outer, sweep
from jaxswitch.numerics.loops import add, largest, leading, select, time_sum
from jaxswitch.parts.gaussian import SMALLEST_VARIANCE, Gaussian
from jaxswitch.parts.latent import Latent
from jaxswitch.parts.part import Rule
from jaxswitch.parts.sample import Sample
from jaxswitch.parts.switching import Switching
from jaxswitch.parts.transition import Transition

_PLAIN_STARTS = 3  # the first starts split the sample evenly and assume persistent regimes
_PROBIT_SCALE = 1.7


def softened(regimes: Rule, steepest: Array | float) -> Latent:
    """The same boundaries, with each row's slopes scaled down to at most `steepest`."""
    assert isinstance(regimes, Latent)
    size = jnp.maximum(largest(largest(jnp.abs(regimes.slopes), 2), 1), largest(jnp.abs(regimes.line[:, :, 0]), 1) / 3)
    index = regimes.index * jnp.minimum(steepest / size, 1)[:, None, None]
    return dataclasses.replace(regimes, index=index, centre=None if regimes.centre is None else 0 * regimes.centre)


class Whitened(NamedTuple):
    """The autoregression of the linear model's residuals."""

    ar: Array
    sigma: Array
    shocks: Array

    @classmethod
    def of(cls, like: Switching, sample: Sample) -> "Whitened":
        lags = jnp.roll(like.mean.windows(sample).y, -1, axis=1) * sample.mask[:, None]
        swept = sweep(time_sum(lambda row: outer(row, row), lags), like.mean.memory)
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

    anchor: Array
    rough: Sample | None  # where it is not the sample itself
    whitened: Whitened | None
    levels: Array | None  # (regime - 1, sample): where clusters of residuals meet

    @classmethod
    def of(cls, anchor: Switching, standard: Standardised) -> "Hints":
        rough, many = standard.rough, anchor.k > 3 and anchor.regimes.hidden
        return cls(
            anchor.vector,
            None if anchor.family.affine else rough,
            Whitened.of(anchor, rough) if anchor.mean.memory else None,
            clustered_levels(rough.y[:, 0] if anchor.mean.responses else rough.y, rough.mask, anchor.k)
            if many
            else None,
        )


def _fitted(anchor: Switching, rough: Sample, shares: Array) -> tuple[Switching, Array]:
    """Least squares, and each regime's count, for rows with (time, regime, lane) shares or (time, lane) regimes."""
    trace = 0.002 / rough.mask.sum(0)  # of every row, which keeps a regime that claims too few from being singular
    shares = shares if shares.ndim > 2 else shares[:, None] == leading(np.arange(anchor.k), 1)
    products, counts = products_by_regime(regression_columns(anchor, rough), (shares + trace) * rough.mask[:, None])
    return regress(anchor, products, counts, 0.004, rounds=1).model, counts


def _smooth(anchor: Switching, rough: Sample, dice: Dice, number: Array) -> Switching:
    """Each candidate z in turn, with centres that fill their range evenly."""
    regimes, others = anchor.regimes, anchor.k - 1
    assert isinstance(regimes, Transition)
    count, turn = len(regimes.variable), number // len(regimes.variable)
    places = (turn * leading(np.sqrt(np.arange(others) + 1.25) - 0.5, 1) + 0.5 + dice.roll(others) / (turn + 2)) % 1
    regimes = dataclasses.replace(
        regimes,
        log_gamma=jnp.log(dice.log_uniform(0.7 if regimes.shape == "logistic" else 0.02, 150.0, others)),
        centres=jnp.sort(2 * places - 1, axis=0),
        variable=1.0 * (leading(np.arange(count), 1) == number % count),
    )
    model = anchor.replace(regimes=regimes).with_held(anchor)
    return _fitted(model, rough, jax.vmap(model.regimes.weights)(rough.z))[0]  # ty: ignore[missing-attribute]


def _chain(regimes: Latent, guesses: Guesses, shares: Array, dice: Dice, alternating: bool) -> Latent:
    """The rule without slopes that suits the guessed regimes."""
    k, guess = regimes.k, guesses.guess
    # Regimes made of stretches of time are persistent. Others may even alternate.
    stay = jnp.where(guesses.plain, 0.8, jnp.clip(2.0 * dice.roll(k - 1) ** (1 + alternating) - 0.8, -0.8, 0.95))
    stay = jnp.where((stay > -0.5) & (stay < 0), 0, stay)
    stay = jnp.where(guess == Guess.SPELL, 1 - 2 / guesses.spell, stay)
    stay = jnp.where((guess == Guess.BLOCKS) & (guesses.block > 2), 1 - 1 / guesses.block, stay)
    stay = jnp.concatenate([largest(stay)[None], stay])[: regimes.rows, None] * (regimes.rows > 1)
    matrix = jnp.maximum(stay * identity(k, 1)[: regimes.rows] + (1 - stay) * shares, 0.02 * shares)
    line = jnp.log(matrix[:, 1:] / matrix[:, :1])[:, :, None] / (_PROBIT_SCALE if regimes.link == "probit" else 1)
    return regimes.with_line(line)


def _with_slopes(model: Switching, best: Switching, guesses: Guesses, dice: Dice) -> Switching:
    """Give some rows steep slopes. Some starts vary the `best` point so far instead."""
    regimes, plain, edges = model.regimes, guesses.plain, guesses.edges
    assert isinstance(regimes, Latent)
    rows, others, on_z = regimes.rows, regimes.k - 1, guesses.guess == Guess.COVARIATE
    edge = jnp.where(on_z & (dice.roll(rows, others) < 0.6), edges[:, 0], edges[:, 1:].swapaxes(0, 1))
    slope = dice.log_uniform(1.0, 60.0, rows, others)
    steep = jnp.concatenate([-edge[:, :, None], jnp.broadcast_to(guesses.axis, (rows, *guesses.axis.shape))], axis=2)
    steep = regimes.with_line(steep * slope[:, :, None]).index
    use_steep = (on_z | (dice.roll(rows, others) < 0.3)) & ~plain
    fresh = dataclasses.replace(regimes, index=jnp.where(use_steep[:, :, None], steep, regimes.index))

    kept = softened(best.regimes, dice.log_uniform(2.0, 200.0, rows))
    flip = jnp.sign(dice.signed(rows, 1, 1))
    varied = dataclasses.replace(kept, index=jnp.where(dice.roll(rows, others, 1) < 0.5, flip * steep, kept.index))
    return select(~plain & (dice.roll() < 0.4), best.replace(regimes=varied), model.replace(regimes=fresh))


def start(like: Switching, sample: Sample, seed: Array, number: Array, incumbent: Array, hints: Hints) -> Array:
    """Start `number` of each lane."""
    anchor, rough, whitened = like.with_vector(hints.anchor), hints.rough or sample, hints.whitened
    dice, plain = Dice(seed, number), number < _PLAIN_STARTS

    def scattered(model: Switching) -> Switching:
        rule, family = (part.scattered(dice.signed) for part in (model.regimes, model.family))
        return select(number == 0, model, model.replace(regimes=rule, family=family)).with_held(anchor)

    if not anchor.regimes.hidden:
        return scattered(_smooth(anchor, rough, dice, number)).vector
    if whitened is not None:
        # Most guesses look at the shocks. Regimes that last show better in the residuals themselves.
        whitened = select(number % 4 == 0, Whitened(0 * whitened.ar, 1 + 0 * whitened.sigma, rough.y), whitened)
        rough = rough._replace(y=whitened.shocks)
    guesses = Guesses(anchor, rough, dice, number, plain, hints.levels)
    model, counts = _fitted(anchor, rough, guesses.path)
    model = model if whitened is None else whitened.restore(model)
    if isinstance(anchor.regimes, Latent):
        # Alternation matters most beside autoregressive errors, where it stands in for a moving average.
        shares = (counts + 1) / (rough.mask.sum(0) + anchor.k)
        model = model.replace(regimes=_chain(anchor.regimes, guesses, shares, dice, bool(anchor.mean.memory)))
        if anchor.regimes.uses_z:
            model = _with_slopes(model, like.with_vector(incumbent), guesses, dice)
    return scattered(model).vector
