"""Simulated samples for the experiments, from NumPy code that shares nothing with the package."""

import numpy as np


def regimes(kind, rng, z, stay=0.9, sigma_z=0.5):
    """Two regimes for each (sample, time) entry of z."""
    sticky = np.log(stay / (1 - stay)) * kind.startswith("markov")
    tilt = {"threshold": 1e9, "independent(z)": 1 / sigma_z, "markov(z)": 1 / sigma_z}.get(kind, 0)
    path, last = np.zeros(z.shape, bool), rng.random(len(z)) < 0.5
    for t, noise in enumerate(rng.logistic(size=z.shape).T):
        path[:, t] = last = sticky * (2 * last - 1) + tilt * z[:, t] > noise
    return path & (kind != "none")


def draw(kind, samples, length, seed, gap=2.0, slopes=(1.0, -0.5), sigmas=(1.0, 1.0), errors="gaussian"):
    """y = gap * regime + slope * x + sigma * error, with x and z standard normal."""
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, samples, length))
    if errors == "t5":
        noise = rng.standard_t(5, noise.shape) * np.sqrt(3 / 5)
    high = regimes(kind, rng, z).astype(int)
    return {"y": gap * high + np.take(slopes, high) * x + np.take(sigmas, high) * noise, "x": x, "z": z}


def row(data, index):
    return {name: values[index] for name, values in data.items()}
