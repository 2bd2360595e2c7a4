"""Tests of forecasts of value at risk and expected shortfall, from the outcomes that violated them.

Violations are too few for chi-squared limits. But if the forecasts are right, the outcomes' PITs are independent
uniforms whatever the model, so each statistic's own distribution can be simulated (Dufour 2006).
"""

import numpy as np
import scipy.special

_DRAWS = 1999
_LAGS = 4  # of the violations, in the dynamic quantile test
_VALUES_AT_ONCE = 2**18


def _loglik(hits: np.ndarray, count: np.ndarray | int, rate: np.ndarray | float | None = None) -> np.ndarray:
    """The Bernoulli log-likelihood of `hits` in `count` trials: at `rate`, or else at its maximum."""
    rate = hits / np.maximum(count, 1) if rate is None else rate
    return scipy.special.xlogy(hits, rate) + scipy.special.xlog1py(count - hits, -rate)


def kupiec(hits: np.ndarray, count: int, level: float) -> np.ndarray:
    """Kupiec's (1995) likelihood ratio for `hits` violations in `count` forecasts."""
    return 2 * (_loglik(hits, count) - _loglik(hits, count, level))


def christoffersen(violated: np.ndarray, level: float) -> np.ndarray:
    """Christoffersen's (1998) likelihood ratio of conditional coverage: Kupiec's, plus that of independence."""
    count, before, after = violated.shape[-1], violated[..., :-1], violated[..., 1:]
    following, repeated, hits = before.sum(-1), (before & after).sum(-1), after.sum(-1)
    markov = _loglik(repeated, following) + _loglik(hits - repeated, count - 1 - following)
    return kupiec(violated.sum(-1), count, level) + 2 * (markov - _loglik(hits, count - 1))


def dynamic_quantile(violated: np.ndarray, value_at_risk: np.ndarray, level: float) -> np.ndarray:
    """Engle and Manganelli's (2004) statistic, from a regression of the violations on their lags and the forecast."""
    windows = np.lib.stride_tricks.sliding_window_view(violated - level, _LAGS + 1, axis=-1)
    given = np.column_stack([np.ones(len(value_at_risk)), value_at_risk / (np.abs(value_at_risk).max() or 1)])[_LAGS:]
    columns = np.concatenate([np.broadcast_to(given, (*windows.shape[:-1], 2)), windows], axis=-1)
    products = columns.mT @ columns
    with_hits = products[..., :-1, -1:]
    explained = with_hits.mT @ np.linalg.pinv(products[..., :-1, :-1], 1e-11, hermitian=True) @ with_hits
    return explained[..., 0, 0] / (level * (1 - level))


def du_escanciano(pit: np.ndarray, level: float) -> np.ndarray:
    """Du and Escanciano's (2017) squared t statistic for expected shortfall, from how deep in the tail outcomes lie."""
    depths = np.maximum(1 - pit / level, 0)
    return pit.shape[-1] * (depths.mean(-1) - level / 2) ** 2 / (level * (1 / 3 - level / 4))


def violation_tests(
    violated: np.ndarray, pit: np.ndarray, value_at_risk: np.ndarray, level: float, seed: int
) -> dict[str, float]:
    """Each test's statistic and p-value, for forecasts that do not overlap. Kupiec's p-value is exact."""

    def statistics(violated: np.ndarray, pit: np.ndarray) -> np.ndarray:
        tests = (
            christoffersen(violated, level),
            dynamic_quantile(violated, value_at_risk, level),
            du_escanciano(pit, level),
        )
        return np.stack(tests, -1)

    count, counts = len(pit), np.arange(len(pit) + 1)
    ratios, ratio = kupiec(counts, count, level), kupiec(violated.sum(), count, level)
    ways = -np.log(count + 1) - scipy.special.betaln(counts + 1, count - counts + 1)
    exact = min(np.exp(ways + _loglik(counts, count, level))[ratios >= ratio - 1e-9].sum(), 1.0)
    results = {"kupiec": float(ratio), "kupiec_pvalue": float(exact)}
    if count <= 2 * _LAGS + 2:
        return results
    observed, exceeding, generator = statistics(violated, pit), np.zeros(3), np.random.default_rng(seed)
    for draws in np.array_split(np.arange(_DRAWS), min(_DRAWS * count // _VALUES_AT_ONCE + 1, _DRAWS)):
        uniforms = generator.random((len(draws), count))
        exceeding += (statistics(uniforms < level, uniforms) >= observed - 1e-6).sum(0)
    for name, statistic, pvalue in zip(("christoffersen", "dq", "shortfall"), observed, (1 + exceeding) / (1 + _DRAWS)):
        results |= {name: float(statistic), f"{name}_pvalue": float(pvalue)}
    return results
