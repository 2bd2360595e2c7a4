"""Tests of a linear model that need only its residuals: F tests of added regressors, and Carrasco-Hu-Ploberger.

Each statistic takes the `template` of the switching alternative, the `linear` fit and a batch of samples on the
last axis. The fit is needed only with autoregressive errors, and is otherwise None.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import log_ndtr

from jaxswitch.core.estimation.least_squares import regression_columns
from jaxswitch.core.estimation.standardise import standardise
from jaxswitch.core.estimation.thresholds import SortedCovariate
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.sample import Sample, mean_and_spread
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.models.templates import blank_model
from jaxswitch.core.numerics.linalg import apply, inverse, outer, remainder, sum_of_outer_products, sweep
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.loops import add, leading, scan, time_sum
from jaxswitch.core.runtime.pytrees import permuted, taken

FTest = tuple[Array, Array, Array]  # the statistic and its two degrees of freedom

_DIRECTIONS = 32


def linearised(template: Switching, linear: Switching | None, sample: Sample) -> tuple[Array, Array, int]:
    """The linear model's orthonormal regressors and scaled residuals, and the number of regressors that switch.

    The regressors are (time, column, sample), the switching ones first, and the residuals (time, sample). With
    autoregressive errors this is the Gauss-Newton regression at the fit `linear`.
    """
    switches = template.mean.switches
    if template.mean.memory:
        assert linear is not None
        mean, windows = linear.mean, linear.mean.windows(sample)
        location, pull_back = jax.vmap(lambda window: jax.vjp(lambda varied: varied.location(window), mean))(windows)
        slopes = jax.vmap(lambda pull: pull(jnp.ones_like(location[0]))[0])(pull_back)
        x = jnp.concatenate([slopes.switching[:, 0], slopes.ar[:, 0]], axis=1)
        sample = sample._replace(y=sample.y - location[:, 0], x=x)
        switches += (len(template.mean.ar) > 1,) * mean.memory
    plain = blank_model(None, switches)
    columns = regression_columns(plain, standardise(plain, sample).sample)
    return columns[:, :-1], columns[:, -1], sum(switches)


def _f_test(base: Array, added: Array, factors: Array, y: Array, rows: Array) -> FTest:
    """The F test of adding each product of `added` and `factors` to the regression of y on `base`.

    The three are (time, column, sample), and regressors are zero in unused rows. `rows` counts the rows in use.
    Redundant columns do not count towards the degrees of freedom.
    """

    def term(period: tuple[Array, ...]) -> Array:
        base, added, factors, y = period
        row = jnp.concatenate([base, outer(added, factors).reshape(-1, len(y)), y[None]])
        return outer(row, row)

    products, size = time_sum(term, (base, added, factors, y)), base.shape[1]
    net = remainder(products, size)
    # What is left of a column that the base explains is rounding error.
    distinct = (jnp.diagonal(net) > 1e-9 * jnp.diagonal(products)[:, size:]).T
    swept = sweep(net * outer(distinct, distinct), len(net) - 1)
    df = (jnp.diagonal(swept)[:, :-1] < 0).sum(1)
    return (net[-1, -1] / swept[-1, -1] - 1) * (rows - size - df) / df, df, rows - size - df


def largest_f(tests: FTest) -> FTest:
    """The largest F statistic over the candidates for z. Of several it is not F distributed, so df is then 0."""
    statistic, df, df2 = tests
    return statistic.max(0), df[0] * (len(df) == 1), df2[0]


@compiled
def dummy_f(template: Switching, linear: Switching | None, sample: Sample) -> FTest:
    """The F test of the switching regressors times dummies for the known thresholds of `template`."""
    assert isinstance(template.regimes, ThresholdRegimes)
    x, residuals, switching = linearised(template, linear, sample)
    above = sample.z > template.regimes.thresholds
    return _f_test(x, x[:, :switching], 1.0 * above, residuals, sample.mask.sum(0))


@compiled
def taylor_f(template: Switching, linear: Switching | None, sample: Sample, order: int) -> FTest:
    """Luukkonen, Saikkonen and Teräsvirta's F test of the switching regressors times the powers of z up to `order`.

    Each of the three results is (candidate z, sample).
    """
    x, residuals, switching = linearised(template, linear, sample)
    mean, spread = mean_and_spread(sample.z, sample.mask)

    def on_column(z: Array) -> FTest:
        powers = jnp.stack([z ** (power + 1) for power in range(order)], axis=1)
        return _f_test(x, x[:, :switching], powers, residuals, sample.mask.sum(0))

    return lax.map(on_column, ((sample.z - mean) / spread).swapaxes(0, 1))


@compiled
def arranged_f(template: Switching, linear: Switching | None, sample: Sample) -> FTest:
    """Tsay's F test of whether the regressors explain the recursive residuals of the rows sorted by z."""
    x, residuals, _ = linearised(template, linear, sample)
    columns, nobs, size = jnp.concatenate([x, residuals[:, None]], axis=1), sample.mask.sum(0), x.shape[1]
    startup, time = nobs // 10 + size, jnp.arange(len(x))[:, None]
    used = (time >= startup) & (time < nobs)

    def recursive(products: Array, row: Array) -> tuple[Array, Array]:
        swept, x, y = sweep(products, size, unrolled=True), row[:-1], row[-1]
        error = (y - add(x * swept[:-1, -1])) * lax.rsqrt(1 - add(x * apply(swept[:-1, :-1], x)))
        return products + outer(row, row), error

    def on_column(z: Array) -> FTest:
        rows = taken(columns, SortedCovariate.of(z, sample.mask).order)
        errors = scan(recursive, 0 * outer(rows[0], rows[0]), rows)[1]
        return _f_test(rows[:, :0], rows[:, :-1], 1.0 * used[:, None], errors * used, nobs - startup)

    return largest_f(lax.map(on_column, sample.z.swapaxes(0, 1)))


@compiled
def white_wald(sample: Sample, tested: tuple[int, ...], hc1: bool) -> Array:
    """The Wald statistic, with White's covariance, for zero coefficients on the `tested` regressors.

    The other regressors are partialled out, so no Hessian is needed. `hc1` corrects for degrees of freedom.
    """
    standard = standardise(blank_model(None, [i not in tested for i in range(sample.x.shape[1])]), sample)
    (y, x, _, mask), units, positions = standard.sample, standard.inward, np.array(tested)
    total = standard.nobs * units.shift[positions] / units.y_scale
    squares = sum_of_outer_products(permuted(x, positions, 1) * (y * mask)[:, None])
    return add(total * apply(inverse(squares), total)) * (1 - hc1 * x.shape[1] / standard.nobs)


def _unit_directions(size: int) -> np.ndarray:
    """(direction, size) unit vectors, one of each opposite pair.

    In the plane they are evenly spaced. In more dimensions they are the axes and a fixed random set.
    """
    if size <= 2:
        angles = np.linspace(0, np.pi, _DIRECTIONS // 2 if size == 2 else 1, endpoint=False)
        return np.column_stack([np.cos(angles), np.sin(angles)])[:, :size]
    scatter = np.random.default_rng(0).normal(size=(max(_DIRECTIONS - size, size), size))
    return np.concatenate([np.eye(size), scatter / np.linalg.norm(scatter, axis=1, keepdims=True)])


@compiled
def chp_statistics(
    template: Switching, linear: Switching | None, sample: Sample, bound: Array, lags: Array
) -> tuple[Array, Array]:
    """Carrasco, Hu and Ploberger's supTS and log expTS, over autocorrelations up to `bound` in absolute value.

    As in their tables, the sample size includes the rows that supply the `lags`.
    """
    x, residuals, switching = linearised(template, linear, sample)
    directions = leading(_unit_directions(switching + template.family.switches), 1)
    persistence = leading(bound * np.linspace(-1, 1, 141 if len(directions) == 1 else 29), 2)

    def step(state: tuple[Array, ...], period: tuple[Array, Array, Array]) -> tuple[tuple[Array, ...], None]:
        (past, total, squares, cross), (x, error, used) = state, period
        # A direction moves the mean, and the variance by as much as gives the same information.
        shift = add(directions[:, :switching] * x[:switching], 1) if switching else 0.0
        stretch = np.sqrt(2) * directions[:, -1] * used * template.family.switches
        slope = shift * error + 0.5 * stretch * (error**2 - 1)
        curvature = -(shift**2) - 2 * shift * stretch * error + stretch**2 * (0.5 - error**2)
        term = 0.5 * (slope**2 + curvature) + slope * past
        scores = jnp.concatenate([x * error, (used * (error**2 - 1))[None]])
        return (
            persistence * (past + slope),
            total + term,
            squares + term**2,
            cross + scores[:, None, None] * term,
        ), None

    zero = jnp.zeros((len(persistence), len(directions), x.shape[2]))
    initial = (zero, zero, zero, jnp.zeros((x.shape[1] + 1, *zero.shape)))
    _, total, squares, cross = scan(step, initial, (x, residuals, sample.mask))[0]
    scores = jnp.concatenate([x * residuals[:, None], (sample.mask * (residuals**2 - 1))[:, None]], axis=1)
    weights = inverse(sum_of_outer_products(scores))[:, :, None, None]
    variance = squares - add(cross * apply(weights, cross))
    informative = variance > 1e-5 * (nobs := sample.mask.sum(0))
    ratio = total * lax.rsqrt(jnp.where(informative, variance * (1 + lags / nobs), jnp.inf))
    exponent = jnp.where(informative, 0.5 * (np.log(2 * np.pi) + (ratio - 1) ** 2) + log_ndtr(ratio - 1), 0)
    return 0.5 * jax.nn.relu(ratio.max((0, 1))) ** 2, jax.nn.logsumexp(exponent, (0, 1)) - np.log(zero[..., 0].size)
