"""Volatility, value at risk and expected shortfall, from a predictive distribution."""

from typing import Any

import numpy as np

from jaxswitch.errors import InputError, fraction

MEASURES = ("volatility", "value_at_risk", "expected_shortfall")
_FEWEST_IN_TAIL = 10


def checked_tail(level: Any, paths: int | None) -> float:
    """Check the probability of a violation. `paths` is the number that are simulated, if any figure needs them."""
    level = fraction("A level of risk", level)
    if level >= 0.5:
        raise InputError(
            f"A level of risk is the probability of a violation: for {level:.1%} confidence give {1 - level:.3g}."
        )
    if paths is not None and level * paths < _FEWEST_IN_TAIL:
        needed = int(np.ceil(_FEWEST_IN_TAIL / level))
        raise InputError(f"{paths:,} paths are too few for a tail of {level:g}: give paths={needed} or more.")
    return level


def risk_measures(distribution: Any, level: float, scales: Any) -> dict[str, np.ndarray]:
    """The `MEASURES` of the distribution's y over `scales`, each shaped (case, step, response)."""
    quantile, shortfall = distribution.quantile(level), distribution.shortfall(level)
    if (flipped := np.less(scales, 0)).any():  # a negative scale swaps the tails
        upper = (distribution.mean - (1 - level) * distribution.shortfall(1 - level)) / level
        quantile, shortfall = np.where(flipped, [distribution.quantile(1 - level), upper], [quantile, shortfall])
    return dict(zip(MEASURES, (distribution.variance**0.5 / np.abs(scales), quantile / scales, shortfall / scales)))
