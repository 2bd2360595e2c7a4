"""Simulated samples for the experiments, from NumPy code that shares nothing with the package."""

import numpy as np

BURN_IN = 50


def shocks(distribution, rng, shape):
    """(time, sample) errors of variance 1: "gaussian", "t5", or "garch" with coefficients 0.15 and 0.8."""
    errors = rng.standard_t(5, shape) * np.sqrt(3 / 5) if distribution == "t5" else rng.normal(size=shape)
    if distribution == "garch":
        variance = 1.0
        for t in range(len(errors)):
            errors[t] *= np.sqrt(variance)
            variance = 0.05 + 0.15 * errors[t] ** 2 + 0.8 * variance
    return errors


def draw(
    kind,
    samples,
    length,
    seed,
    gap=2.0,
    slopes=(1.0, -0.5),
    sigmas=(1.0, 1.0),
    errors="gaussian",
    ar=0.0,
    z="independent",
    stay=0.9,
    sigma_z=0.5,
    share=0.5,
    outer=0.0,
    ageing=0.0,
    rho=0.0,
):
    """y = gap * regime + slope * x + ar * lag(y) + sigma * error, with x standard normal.

    `z` is "independent" or "persistent" (standard normal either way), "time" (a linear trend), or
    "lagged" (the previous y minus half the gap).
    Regime 1 has the probability `share` where nothing else drives it. `outer` is the further gap of
    a third regime, which splits regime 1 by the same mechanism. A "smooth" kind blends the means.
    `ageing` changes the log odds of staying in each of a regime's first six periods, and `rho`
    correlates the regime's shock with the error.
    """
    rng, shape = np.random.default_rng(seed), (length + BURN_IN, samples)
    (x, driver), noise, y = rng.normal(size=(2, *shape)), shocks(errors, rng, shape), np.zeros(shape)
    persistence = np.log(stay / (1 - stay)) if kind.startswith("markov") else 0.0
    z_slope = {"threshold": 1e9, "independent(z)": 1 / sigma_z, "markov(z)": 1 / sigma_z}.get(kind, 0)
    high, age = rng.random((2, samples)) < 0.5, np.ones(samples)
    for t in range(shape[0]):
        if z == "time":
            driver[t] = 4 * (t - BURN_IN) / length - 2
        elif z != "independent":
            driver[t] = y[t - 1] - gap / 2 if z == "lagged" else 0.9 * driver[t - 1] + np.sqrt(0.19) * driver[t]
        log_odds = (
            (persistence + ageing * age) * (2 * high - 1)
            + z_slope * (driver[t] - [[0], [0.7]])
            + np.log(share / (1 - share))
        )
        shock = np.sqrt(1 - rho**2) * rng.logistic(size=high.shape) - 1.8 * rho * noise[t]
        previous, high = high[0], (log_odds > shock) & (kind not in ("none", "smooth"))
        age = np.where(previous == high[0], np.minimum(age + 1, 6), 1)
        weight = 1 / (1 + np.exp(-driver[t] / sigma_z)) if kind == "smooth" else high[0]
        mean = weight * (gap + outer * high[1]) + np.take(slopes, high[0]) * x[t] + ar * y[t - 1]
        y[t] = mean + np.take(sigmas, high[0]) * noise[t]
    return {name: values[BURN_IN:].T.copy() for name, values in (("y", y), ("x", x), ("z", driver))}


def row(data, index):
    return {name: values[index] for name, values in data.items()}
