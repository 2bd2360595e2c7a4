"""Competing descriptions of the variance of a model's errors, each a special case of one likelihood.

The variance follows a two-state Markov chain. In each state it is a level, which may shift once, times a GARCH(1, 1)
or GJR factor. The errors are normal or Student's t. Unlike a `Garch` family, this takes several responses and limits
the say of an outlier. Descriptions are optimised in one batch, in which each element frees the parameters of one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax
from jax.scipy.special import gammaln

from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics import special
from jaxswitch.core.numerics.bfgs import Evaluation, Stopping, advance, begin
from jaxswitch.core.numerics.linalg import identity, inverse, sum_of_outer_products
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import add, scan, time_sum
from jaxswitch.core.runtime.pytrees import index_batch

_NORMAL_DF = 1e6
_LARGEST_NEWS = 25.0  # a squared shock beyond this tells GARCH no more, so that one outlier cannot decide it
_TRIM = 0.15


class Errors(NamedTuple):
    """A fitted model's errors, in units of its first regime's standard deviation."""

    squares: np.ndarray  # (time, state), summed over the responses
    predicted: np.ndarray  # (time, state): each state's probability, given the past
    typical: np.ndarray  # (time,): the expected square, given the data up to and including this row
    falls: np.ndarray  # (time, state): 1 for a negative error and -1 for a positive one; 0 with several responses
    responses: int
    log_sigma: float  # summed over the responses


class VarianceParameters(NamedTuple):
    """The parameters of the encompassing likelihood, on their natural scale."""

    level: Array
    shift: Array  # the factor on the variance in the upper part of a split
    reaction: Array
    persistence: Array  # GARCH's two coefficients, summed
    ratio: Array  # of the second state's variance to the first's
    stay_first: Array
    stay_second: Array
    df: Array
    tilt: Array  # a fall's reaction is 1 + tilt times the mean one, and a rise's 1 - tilt times
    second_reaction: Array
    second_persistence: Array


# Each description's free parameters beside the level and df, and its starts on the unbounded scale.
_DESCRIPTIONS = (
    ("constant", {}),
    ("break", {"shift": 0.0}),
    ("threshold", {"shift": 0.0}),
    ("clustering", {"reaction": -2.2, "persistence": 3.0}),
    ("clustering", {"reaction": -0.5, "persistence": 0.5}),
    ("regimes", {"level": -0.7, "ratio": 1.3, "stay_first": 3.5, "stay_second": 3.5}),
    ("regimes", {"level": -0.4, "ratio": 2.0, "stay_first": 3.0, "stay_second": 1.5}),
)
_TWO_GARCH = [
    {"level": level, "ratio": ratio, "stay_first": first, "stay_second": second, "reaction": -2.5, "persistence": 3.5}
    | {"second_reaction": 0.5, "second_persistence": -0.5}
    for level, ratio, first, second in ((-0.5, 1.0, 5.0, 5.0), (-0.5, 1.8, 3.0, 0.0), (-1.0, 1.5, 0.0, 0.5))
]
# Those that refine clustering. They are reported, but do not weight the rows.
_REFINEMENTS = (
    ("gjr", {"reaction": -2.2, "persistence": 3.0, "tilt": 0.3}),
    *(("switching garch", free) for free in _TWO_GARCH),
    *(("switching gjr", free | {"tilt": 0.3}) for free in _TWO_GARCH),
)
_FEWEST_TO_REFINE = 250  # rows


class VarianceModel(NamedTuple):
    """One fitted description of the variance."""

    kind: str
    fat_tails: bool
    added: int  # parameters beyond one variance; the place of a split, being the best of many, counts as three
    loglik: float
    parameters: VarianceParameters
    variances: np.ndarray  # (time,): predicted from the past
    upper: np.ndarray  # (time,): the rows above a split, or those likely to be in the second state
    column: int  # of z, for a threshold

    @property
    def name(self) -> str:
        return "fat tails" if self.kind == "constant" and self.fat_tails else self.kind

    def bic(self, rows: int) -> float:
        """The BIC, without the penalty on the parameters of the model whose errors are described."""
        return self.added * math.log(rows) - 2 * self.loglik


@compiled
def _squares_by_state(model: Switching, sample: Sample) -> tuple[Array, ...]:
    one_variance = model.replace(family=jax.tree.map(lambda by_regime: by_regime[:1], model.family))
    shocks = one_variance.by_period(lambda distribution, *arguments: distribution.shocks(*arguments), sample)
    squares = add(shocks**2, 2) if model.mean.responses else shocks**2
    return squares, 0 * squares if model.mean.responses else -jnp.sign(shocks), *model.filter(sample)[1][:2]


def errors_of(model: Switching, sample: Sample, scale: np.ndarray) -> Errors:
    """The errors of a Gaussian model on one sample. `scale` is the part of the sample's row scale to undo."""
    squares, falls, predicted, filtered = map(np.asarray, _squares_by_state(model, sample))
    squares = squares * scale[:, None] ** 2
    # In a row that is set aside the filter has not seen y, so the nearest state stands in.
    typical = np.where(sample.mask > 0, (filtered * squares).sum(1), np.where(predicted > 1e-3, squares, np.inf).min(1))
    if model.states == 1:  # so that one program serves with and without switching
        squares, falls, predicted = np.tile(squares, 2), np.tile(falls, 2), np.tile(predicted, 2) / 2
    log_sigma = float(np.sum(model.family.log_sigma[0]))  # ty: ignore[missing-attribute]
    return Errors(squares, predicted, typical, falls, math.prod(model.mean.responses), log_sigma)


def _natural(point: Array, is_free: Array) -> VarianceParameters:
    """Map a (parameter, candidate) point to the natural scale. Parameters that are not free get neutral values."""
    unused = [0.0] * (len(VarianceParameters._fields) - len(point))
    free, raw = (VarianceParameters(*values, *unused) for values in (is_free, jnp.clip(point * is_free, -12, 12)))
    logistic = jax.nn.sigmoid
    persistence, second = (free.persistence * logistic(raw.persistence + gap) for gap in (0, raw.second_persistence))
    return VarianceParameters(
        jnp.exp(raw.level),
        jnp.exp(raw.shift),
        persistence * logistic(raw.reaction),
        persistence,
        jnp.exp(raw.ratio),
        logistic(raw.stay_first),
        logistic(raw.stay_second),
        jnp.where(free.df > 0, 2.1 + jnp.exp(raw.df), _NORMAL_DF),
        jnp.tanh(raw.tilt + 0 * raw.level),
        second * logistic(raw.reaction + raw.second_reaction),
        second,
    )


def _filter(params: VarianceParameters, rows: tuple[Array, ...], responses: Array) -> tuple[Array, tuple[Array, Array]]:
    """The (time, candidate) log densities, and with them the predicted variances and filtered P(second state)."""
    half = (params.df + responses) / 2
    constant = gammaln(half) - gammaln(params.df / 2) - responses / 2 * jnp.log(np.pi * (params.df - 2))
    dynamics = (params.reaction, params.persistence), (params.second_reaction, params.second_persistence)

    def step(state: tuple[list[Array], Array], row: tuple[Array, ...]) -> tuple[tuple[list[Array], Array], tuple]:
        (factors, second), (squares, falls, predicted, upper, used) = state, row
        squares, falls, predicted = squares[:, None], falls[:, None], predicted[:, None]
        level = params.level * jnp.where(upper, params.shift, 1)
        levels, chances = (level, level * params.ratio), (1 - second, second)
        variances = [level * factor for level, factor in zip(levels, factors)]

        def density(variance: Array) -> Array:
            kernel = half * special.log(1 + squares / (variance * (params.df - 2)))
            return predicted * jnp.exp(-kernel - responses / 2 * special.log(variance)) + 1e-100

        calm, volatile = (chance * density(variance) for chance, variance in zip(chances, variances))
        evidence, variance = add(calm + volatile), chances[0] * variances[0] + chances[1] * variances[1]
        news = add((calm + volatile) * squares * (1 + params.tilt * falls)) / (evidence * responses)
        news = jnp.where(used > 0, jnp.minimum(news, _LARGEST_NEWS * variance), variance)
        factors = [
            1 - persistence + (persistence - reaction) * factor + reaction * news / level
            for (reaction, persistence), factor, level in zip(dynamics, factors, levels)
        ]
        filtered = jnp.where(used > 0, add(volatile) / evidence, second)
        second_next = filtered * params.stay_second + (1 - filtered) * (1 - params.stay_first)
        return (factors, second_next), (used * (constant + special.log(evidence)), (variance, filtered))

    stationary = (1 - params.stay_first) / (2 - params.stay_first - params.stay_second)
    return scan(step, ([jnp.ones_like(stationary)] * 2, stationary), rows)[1]


@compiled
def _fit_candidates(
    rows: tuple[Array, ...], responses: Array, starts: Array, is_free: Array
) -> tuple[Array, VarianceParameters, Array, Array]:
    """Fit every candidate by Berndt, Hall, Hall and Hausman's steps, and then by BFGS.

    Returns the log-likelihoods, the parameters, the predicted variances and the second state's probabilities.
    """

    def evaluate(point: Array) -> Evaluation:
        def directional_derivative(unit: Array) -> tuple:
            return jax.jvp(
                lambda varied: _filter(_natural(varied, is_free), rows, responses),
                (point,),
                (unit + 0 * point,),
                has_aux=True,
            )

        terms, scores, filtered = jax.vmap(directional_derivative, out_axes=(None, 1, None))(identity(len(point), 1))

        def metric() -> Array:
            return inverse(sum_of_outer_products(scores) + 0.1 * identity(len(point), 1))

        return Evaluation(*time_sum(lambda row: row, (terms, scores)), metric, filtered)

    blank = jnp.zeros(rows[3].shape)
    state = lax.while_loop(
        lambda state: ~state.done.all(),
        lambda state: advance(state, evaluate, Stopping(5, 40, 5e-3)),
        begin(starts, (blank, blank)),
    )
    return state.value, _natural(state.point, is_free), *state.notes


def _best_split(sizes: np.ndarray, values: np.ndarray, used: np.ndarray) -> tuple[float, np.ndarray]:
    """Find the threshold on `values` that best separates small errors from large; return its gain and the rows above.

    The likelihood is Laplace's, which fat tails do not mislead.
    """
    order = np.argsort(values[used], kind="stable")
    ranked, totals = values[used][order], np.cumsum(sizes[used][order] + 1e-12)
    count = len(ranked)
    below = np.arange(1, count)
    above = count - below
    gains = -below * np.log(totals[:-1] / below) - above * np.log((totals[-1] - totals[:-1]) / above)
    gains[(np.minimum(below, above) < max(_TRIM * count, 5)) | (np.diff(ranked) == 0)] = -np.inf
    return gains.max(), (values > ranked[gains.argmax()]) & np.isfinite(gains.max())


def describe_variance(
    errors: Errors, used: np.ndarray, z: np.ndarray, descriptions: Sequence[tuple[str, dict]] = _DESCRIPTIONS
) -> list[VarianceModel]:
    """Fit each description to the `used` rows, and return them by BIC, best first. z is (time, covariate)."""
    # Each is fitted with normal errors and with Student's t.
    candidates = [(kind, {"level": 0.0} | free | tails) for kind, free in descriptions for tails in ({}, {"df": 1.6})]
    names = VarianceParameters._fields
    names = names[: 1 + max(names.index(name) for _, free in candidates for name in free)]
    is_free = np.array([[name in free for _, free in candidates] for name in names], float)
    starts = np.array([[free.get(name, 0.0) for _, free in candidates] for name in names])
    sizes, kinds = np.sqrt(errors.typical), [kind for kind, _ in candidates]
    by_z = [_best_split(sizes, column, used) for column in z.T] or [(0.0, np.zeros(len(z), bool))]
    column = max(range(len(by_z)), key=lambda i: by_z[i][0])
    splits = {"break": _best_split(sizes, np.arange(len(z)), used)[1], "threshold": by_z[column][1]}
    upper = np.stack([splits.get(kind, np.zeros(len(z), bool)) for kind in kinds], axis=1)
    rows = np.where(used[:, None], errors.squares, 0), errors.falls, errors.predicted, upper, used.astype(float)
    spread = errors.typical[used] / errors.responses
    starts[0] += np.log(np.minimum(spread, _LARGEST_NEWS * np.quantile(spread, 0.75) + 1e-12).mean())
    logliks, fitted, variances, second = _fit_candidates(rows, np.asarray(float(errors.responses)), starts, is_free)
    fits = [
        VarianceModel(
            kind,
            "df" in free,
            len(free) - 1 + (3 if kind in splits else 0),
            float(logliks[i]) - used.sum() * errors.log_sigma,
            index_batch(fitted, i),
            np.asarray(variances)[:, i],
            splits.get(kind, np.asarray(second)[:, i] > 0.5),
            column,
        )
        for i, (kind, free) in enumerate(candidates)
        if np.isfinite(logliks[i]) and (kind not in splits or splits[kind].any())
    ]
    return sorted(fits, key=lambda fit: fit.bic(used.sum()))


def with_refinements(fits: list[VarianceModel], errors: Errors, used: np.ndarray) -> list[VarianceModel]:
    """`fits`, and if volatility clusters in a long series of one response, also GJR and switching GARCH."""
    if fits[0].kind not in ("clustering", "regimes") or errors.responses > 1 or used.sum() < _FEWEST_TO_REFINE:
        return fits
    refined = describe_variance(errors, used, np.zeros((len(used), 0)), _REFINEMENTS)
    return sorted(fits + refined, key=lambda fit: fit.bic(used.sum()))


def tail_factors(squares: np.ndarray, df: float, responses: int) -> np.ndarray:
    """The factors on the variance that turn Student-t errors of variance 1 into normal ones, given their `squares`.

    They are scaled to be 1 for an error of zero.
    """

    def factor(squares: np.ndarray) -> np.ndarray:
        beyond = scipy.special.fdtrc(responses, df, squares * df / (df - 2) / responses)
        return squares / scipy.special.chdtri(responses, np.maximum(beyond, 1e-300))

    return factor(np.maximum(squares, 1e-2)) / factor(np.asarray(1e-2))
