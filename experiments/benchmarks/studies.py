"""The benchmark's jobs for Monte Carlo studies. The first needs numba."""

import math
import tempfile
from functools import partial

import numpy as np

import jaxswitch as js
from experiments.benchmarks.timing import peak_memory, tenfold, timed, warm
from jaxswitch.studies.generator import Generator

SHARP = js.Model("y ~ 1", js.Threshold(z="z", at=0.0))
BLURRED = js.Model("y ~ 1", js.Independent(z="z", link="probit", at=0.0))
DESIGN = js.DGP(SHARP, {"Intercept[0]": 0, "Intercept[1]": 1, "sigma2": 0.25}, 100)
LR = partial(js.lr_test, SHARP, BLURRED, reps=0, progress=False)
REPS = 14_336


def profiled(y, z):
    """The LR statistic, by EM at 70 values of sigma_z, each started from the previous solution."""
    high = z > 0
    low_mean, high_mean = y[~high].mean(), y[high].mean()
    variance = ((y[~high] - low_mean) ** 2).sum() / len(y) + ((y[high] - high_mean) ** 2).sum() / len(y)
    null = best = -0.5 * len(y) * (math.log(variance) + 1)
    prior, total, squares = np.empty(len(y)), y.sum(), (y**2).sum()
    for step in range(70):
        for t in range(len(y)):
            prior[t] = 0.5 * math.erfc(-z[t] / (0.002 * 1.11**step * math.sqrt(2)))
        last = -math.inf
        for _ in range(200):
            value, count, sums = -0.5 * len(y) * math.log(variance), 0.0, 0.0
            for t in range(len(y)):
                up = prior[t] * math.exp(-0.5 * (y[t] - high_mean) ** 2 / variance)
                density = up + (1 - prior[t]) * math.exp(-0.5 * (y[t] - low_mean) ** 2 / variance)
                value, count, sums = value + math.log(density), count + up / density, sums + up / density * y[t]
            low_mean, high_mean = (total - sums) / (len(y) - count), sums / count
            variance = (squares - count * high_mean**2 - (len(y) - count) * low_mean**2) / len(y)
            if value - last < 1e-4:
                break
            last = value
        best = max(best, value)
    return 2 * (best - null)


def paper(_):
    import numba

    one = numba.njit(profiled)

    @numba.njit
    def loop(y, z):
        return np.array([one(y[i], z[i]) for i in range(len(y))])

    def run():
        return js.study(DESIGN, {"LR": LR}, reps=REPS, progress=False)

    study, seconds = warm(run, 3)
    generator = Generator(DESIGN.designs()[0], 0)
    blocks = [generator.block(first, 1024) for first in range(0, REPS, 1024)]
    data = {name: np.concatenate([block[name].fetch() for block in blocks])[:REPS] for name in "yz"}
    loop(data["y"][:2], data["z"][:2])
    theirs, peer = timed(lambda: loop(data["y"], data["z"]))
    gap = study.draws.value.to_numpy() - theirs
    same = f"LR within 0.02 in {np.mean(np.abs(gap) < 0.02):.1%}, lower in {np.mean(gap < -0.02):.2%}"
    yield f"{REPS:,} of the paper's replications", "numba, one core", peer, seconds, same
    LR(data)
    turns = [[timed(work)[1] for work in (lambda: LR(data), run)] for _ in range(5)]
    yield "the same", "lr_test on ready samples", *np.median(turns, axis=0), ""


def measure_study(reps):
    js.study(DESIGN, {"LR": LR}, reps=2000)
    with tempfile.TemporaryDirectory() as folder:
        print(timed(lambda: js.study(DESIGN, {"LR": LR}, reps=reps, folder=folder))[1], peak_memory())


def million(_):
    tenth, seconds, peak = tenfold(measure_study, 100_000)
    yield f"a million replications (peak {peak:.2f} GB)", "10 times 100,000", tenth, seconds, ""
