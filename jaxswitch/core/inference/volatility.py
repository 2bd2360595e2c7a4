"""Competing descriptions of the variance of a model's errors, each a special case of one likelihood.

The variance is a level, which may shift once, times a GARCH(1, 1) factor, times a factor that follows a two-state
Markov chain. The errors are normal or Student's t. All descriptions are optimised in one batch, in which each
element frees the parameters of one description.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax
from jax.scipy.special import gammaln

from jaxswitch.core.models.sample import Sample
from jaxswitch.core.models.switching import Switching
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
# Each description is fitted with normal errors and with Student's t.
_CANDIDATES = [(kind, {"level": 0.0} | free | tails) for kind, free in _DESCRIPTIONS for tails in ({}, {"df": 1.6})]
_FREE = np.array([[name in free for _, free in _CANDIDATES] for name in VarianceParameters._fields], float)
_STARTS = np.array([[free.get(name, 0.0) for _, free in _CANDIDATES] for name in VarianceParameters._fields])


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
def _squares_by_state(model: Switching, sample: Sample) -> tuple[Array, Array, Array]:
    one_variance = model.replace(family=jax.tree.map(lambda by_regime: by_regime[:1], model.family))
    shocks = one_variance.by_period(lambda distribution, *arguments: distribution.shocks(*arguments), sample)
    return add(shocks**2, 2) if model.mean.responses else shocks**2, *model.filter(sample)[1][:2]


def errors_of(model: Switching, sample: Sample, scale: np.ndarray) -> Errors:
    """The errors of a Gaussian model on one sample. `scale` is the part of the sample's row scale to undo."""
    squares, predicted, filtered = map(np.asarray, _squares_by_state(model, sample))
    squares = squares * scale[:, None] ** 2
    # In a row that is set aside the filter has not seen y, so the nearest state stands in.
    typical = np.where(sample.mask > 0, (filtered * squares).sum(1), np.where(predicted > 1e-3, squares, np.inf).min(1))
    if model.states == 1:  # so that one program serves with and without switching
        squares, predicted = np.tile(squares, 2), np.tile(predicted, 2) / 2
    log_sigma = float(np.sum(model.family.log_sigma[0]))  # ty: ignore[missing-attribute]
    return Errors(squares, predicted, typical, math.prod(model.mean.responses), log_sigma)


def _natural(point: Array) -> VarianceParameters:
    """Map a (parameter, candidate) point to the natural scale. Parameters that are not free get neutral values."""
    free, raw, logistic = (
        VarianceParameters(*_FREE),
        VarianceParameters(*jnp.clip(point * _FREE, -12, 12)),
        jax.nn.sigmoid,
    )
    persistence = free.persistence * logistic(raw.persistence)
    return VarianceParameters(
        jnp.exp(raw.level),
        jnp.exp(raw.shift),
        persistence * logistic(raw.reaction),
        persistence,
        jnp.exp(raw.ratio),
        logistic(raw.stay_first),
        logistic(raw.stay_second),
        jnp.where(free.df > 0, 2.1 + jnp.exp(raw.df), _NORMAL_DF),
    )


def _filter(params: VarianceParameters, rows: tuple[Array, ...], responses: Array) -> tuple[Array, tuple[Array, Array]]:
    """The (time, candidate) log densities, and with them the predicted variances and filtered P(second state)."""
    half = (params.df + responses) / 2
    constant = gammaln(half) - gammaln(params.df / 2) - responses / 2 * jnp.log(np.pi * (params.df - 2))
    second_factor = params.ratio ** (-responses / 2)

    def step(state: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple[Array, Array], tuple]:
        (garch, second), (squares, predicted, upper, used) = state, row
        squares, predicted = squares[:, None], predicted[:, None]
        variance = params.level * jnp.where(upper, params.shift, 1) * garch
        calm, volatile = (
            predicted * jnp.exp(-half * jnp.log1p(squares / (state_variance * (params.df - 2)))) + 1e-100
            for state_variance in (variance, variance * params.ratio)
        )
        calm, volatile = calm * (1 - second), volatile * second * second_factor
        evidence = add(calm + volatile)
        news = jnp.minimum(add((calm + volatile) * squares) / (evidence * variance * responses), _LARGEST_NEWS)
        news, filtered = jnp.where(used > 0, news, 1), jnp.where(used > 0, add(volatile) / evidence, second)
        garch_next = 1 - params.persistence + garch * (params.persistence + params.reaction * (news - 1))
        second_next = filtered * params.stay_second + (1 - filtered) * (1 - params.stay_first)
        term = used * (constant + jnp.log(evidence) - responses / 2 * jnp.log(variance))
        return (garch_next, second_next), (term, (variance * (1 + second * (params.ratio - 1)), filtered))

    stationary = (1 - params.stay_first) / (2 - params.stay_first - params.stay_second)
    return scan(step, (jnp.ones_like(stationary), stationary), rows)[1]


@compiled
def _fit_candidates(
    rows: tuple[Array, ...], responses: Array, starts: Array
) -> tuple[Array, VarianceParameters, Array, Array]:
    """Fit every candidate by Berndt, Hall, Hall and Hausman's steps, and then by BFGS.

    Returns the log-likelihoods, the parameters, the predicted variances and the second state's probabilities.
    """

    def evaluate(point: Array) -> Evaluation:
        def directional_derivative(unit: Array) -> tuple:
            return jax.jvp(
                lambda varied: _filter(_natural(varied), rows, responses), (point,), (unit + 0 * point,), has_aux=True
            )

        terms, scores, filtered = jax.vmap(directional_derivative, out_axes=(None, 1, None))(identity(len(point), 1))

        def metric() -> Array:
            return inverse(sum_of_outer_products(scores) + 0.1 * identity(len(point), 1))

        return Evaluation(*time_sum(lambda row: row, (terms, scores)), metric, filtered)

    blank = jnp.zeros(rows[2].shape)
    state = lax.while_loop(
        lambda state: ~state.done.all(),
        lambda state: advance(state, evaluate, Stopping(5, 40, 5e-3)),
        begin(starts, (blank, blank)),
    )
    return state.value, _natural(state.point), *state.notes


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


def describe_variance(errors: Errors, used: np.ndarray, z: np.ndarray) -> list[VarianceModel]:
    """Fit each description to the `used` rows, and return them by BIC, best first. z is (time, covariate)."""
    sizes, kinds = np.sqrt(errors.typical), np.array([kind for kind, _ in _CANDIDATES])
    by_z = [_best_split(sizes, column, used) for column in z.T] or [(0.0, np.zeros(len(z), bool))]
    column = max(range(len(by_z)), key=lambda i: by_z[i][0])
    splits = {"break": _best_split(sizes, np.arange(len(z)), used)[1], "threshold": by_z[column][1]}
    upper = np.stack([splits.get(kind, np.zeros(len(z), bool)) for kind in kinds], axis=1)
    rows = np.where(used[:, None], errors.squares, 0), errors.predicted, upper, used.astype(float)
    starts, spread = _STARTS.copy(), errors.typical[used] / errors.responses
    starts[0] += np.log(np.minimum(spread, _LARGEST_NEWS * np.quantile(spread, 0.75) + 1e-12).mean())
    logliks, fitted, variances, second = _fit_candidates(rows, np.asarray(float(errors.responses)), starts)
    descriptions = [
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
        for i, (kind, free) in enumerate(_CANDIDATES)
        if np.isfinite(logliks[i]) and (kind not in splits or splits[kind].any())
    ]
    return sorted(descriptions, key=lambda description: description.bic(used.sum()))


def tail_factors(squares: np.ndarray, df: float, responses: int) -> np.ndarray:
    """The factors on the variance that turn Student-t errors of variance 1 into normal ones, given their `squares`.

    They are scaled to be 1 for an error of zero.
    """

    def factor(squares: np.ndarray) -> np.ndarray:
        beyond = scipy.special.fdtrc(responses, df, squares * df / (df - 2) / responses)
        return squares / scipy.special.chdtri(responses, np.maximum(beyond, 1e-300))

    return factor(np.maximum(squares, 1e-2)) / factor(np.asarray(1e-2))
