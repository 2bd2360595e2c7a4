"""Does each family of models recover its parameters, and how often do its 95% intervals cover them?

    uv run python -m experiments.audits.families [family ...] [--samples N] [--length T]

The samples come from NumPy code that shares nothing with the package.
"""

import argparse
import sys
import time
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import beta, expit, ndtri
from tabulate import tabulate

import jaxswitch as js

BURN_IN = 50
OMEGA, ALPHA, BETA, LEVERAGE = np.array([[0.03, 0.6], [0.06, 0.15], [0.85, 0.7], [0.08, 0.1]])[:, :, None]


class Logistic(eqx.Module):
    log_scale: float = 0.0

    def log_density(self, y, location):
        return jax.scipy.stats.logistic.logpdf(y, location, jnp.exp(self.log_scale))

    def draw(self, key, location):
        return location + jnp.exp(self.log_scale) * jax.random.logistic(key)


class Bowl(eqx.Module):
    """Regime 1 is likelier where z is far from zero."""

    level: float = 0.0
    curve: float = 0.0

    def __call__(self, z):
        return jnp.array([0.0, self.level + self.curve * z[0] ** 2])


class Period:
    """The simulator's state in one period. A family's step reads it, sets `regime`, and returns y or (y, w)."""

    def __init__(self, rng, samples):
        self.rng, self.regime, self.age = rng, np.zeros(samples, int), np.ones(samples)
        self.variances = np.ones((2, samples))
        self.y = self.w = self.older = self.error = np.zeros(samples)

    def transition(self, probability):
        """Draw the next regime, which is 1 with this probability."""
        return self.enter(self.rng.random(len(self.y)) < probability)

    def enter(self, regime):
        self.age, self.regime = np.where(regime == self.regime, self.age + 1, 1), regime.astype(int)
        return self.regime

    def markov(self):
        return self.transition(np.where(self.regime, 0.85, 0.1))


def duration(p):
    stay = expit(np.where(p.regime, 3.0 - 0.3 * np.minimum(p.age, 6), 0.5 + 0.3 * np.minimum(p.age, 6)))
    p.error = 0.3 * p.error + p.e
    return 3 * p.transition(np.where(p.regime, stay, 1 - stay)) + p.error


def endogenous(p):
    return 3 * p.enter(ndtri(np.where(p.regime, 0.85, 0.1)) + 0.5 * p.e + np.sqrt(0.75) * p.f > 0) + p.e


def forbidden(p):
    rows = np.array([[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0.05, 0.05, 0.9]])
    return 3 * p.enter((p.rng.random(len(p.y))[:, None] > rows.cumsum(1)[p.regime, :2]).sum(1)) + p.e


def pair(p, weight, scale=1.0):
    return 3 * weight + 0.3 * p.w + scale * p.e, -weight + 0.2 * p.w + 0.5 * scale * p.e + p.f


def garch(p, regime, shocks, leverage=0.0):
    """An error of Haas, Mittnik and Paolella's model, in which both regimes' variances move every period."""
    p.variances = OMEGA + (ALPHA + leverage * (p.error < 0)) * p.error**2 + BETA * p.variances
    p.error = np.sqrt(np.where(regime, p.variances[1], p.variances[0])) * shocks
    return p.error


def lasting(p):
    return p.transition(np.where(p.regime, 0.98, 0.01))


def unit_t(p, df):
    return p.rng.standard_t(df, len(p.y)) * np.sqrt(1 - 2 / df)


def unit_skewed_t(p, df, skew):
    """Fernández and Steel's skewed t, with mean 0 and variance 1."""
    sizes, absolute = np.abs(unit_t(p, df)), 2 * np.sqrt(df - 2) / (df - 1) / beta(0.5, df / 2)
    mean, values = absolute * (skew - 1 / skew), sizes * np.where(p.f < ndtri(1 / (1 + skew**2)), -1 / skew, skew)
    return (values - mean) / np.sqrt(skew**2 + skew**-2 - 1 - mean**2)


def negative_binomial(p, log_mean, dispersion):
    return p.rng.poisson(np.exp(log_mean) * p.rng.gamma(1 / dispersion, dispersion, len(p.y)))


def beta_binomial(p, trials, log_odds, dispersion):
    return p.rng.binomial(trials, p.rng.beta(expit(log_odds) / dispersion, expit(-log_odds) / dispersion))


class Family(NamedTuple):
    model: js.Model
    step: object
    truth: dict
    length: int = 800


CHAIN = {"p[0->0]": 0.9, "p[1->1]": 0.85}
LEVELS = {"Intercept[0]": 0, "Intercept[1]": 3, "sigma2": 1}
COUNTS = {"Intercept[0]": 0.5, "Intercept[1]": 2, "x": 0.3}
PAIR = {"y.Intercept[0]": 0, "y.Intercept[1]": 3, "w.Intercept[0]": 0, "w.Intercept[1]": -1}
PAIR |= {"y.lag(w, 1)": 0.3, "w.lag(w, 1)": 0.2}
COMMON = {"y.sigma2": 1, "w.sigma2": 1.25, "cov(y, w)": 0.5}
SWITCHING = {f"{name}[0]": value for name, value in COMMON.items()} | {
    "y.sigma2[1]": 4,
    "w.sigma2[1]": 2,
    "cov(y, w)[1]": 2,
}
GARCH = {
    f"{name}[{j}]": values[j, 0]
    for name, values in {"omega": OMEGA, "alpha": ALPHA, "beta": BETA}.items()
    for j in (0, 1)
} | {"p[0->0]": 0.99, "p[1->1]": 0.98}
ONE_GARCH = {name[:-3]: value for name, value in GARCH.items() if name.endswith("[0]")}
ODDS = {"Intercept[0]": -1.5, "Intercept[1]": 1, "x": 0.5}
INTERCEPT = {"switching": "Intercept"}

FAMILIES = {
    "logistic STAR": Family(
        js.Model("y ~ lag(y, 1)", js.Smooth(z="z")),
        lambda p: (weight := expit(3 * (p.z - 0.2))) * 3 + (0.5 - 0.6 * weight) * p.y + p.e,
        LEVELS | {"lag(y, 1)[0]": 0.5, "lag(y, 1)[1]": -0.1, "gamma": 3, "threshold": 0.2},
    ),
    "exponential STAR": Family(
        js.Model("y ~ 1", js.Smooth(z="z", transition="exponential")),
        lambda p: 3 * (1 - np.exp(-1.5 * (p.z - 0.2) ** 2)) + p.e,
        LEVELS | {"gamma": 1.5, "threshold": 0.2},
    ),
    "breaks": Family(
        js.Model("y ~ 1", js.Threshold(3, "time")),
        lambda p: 3 * (p.share > 0.3) - 2 * (p.share > 0.7) + p.e,
        LEVELS | {"Intercept[2]": 1},
    ),
    "duration": Family(
        js.Model("y ~ 1", js.Markov(duration=6), error_ar=1),
        duration,
        LEVELS
        | {"error_ar(1)": 0.3, "logit[0->1].Intercept": -0.5, "logit[1->1].Intercept": 3}
        | {"stay[0].age": 0.3, "stay[1].age": -0.3},
    ),
    "endogenous": Family(js.Model("y ~ 1", js.Markov(endogenous=True)), endogenous, LEVELS | CHAIN | {"rho": 0.5}),
    "Markov VAR": Family(
        js.Model("y + w ~ lag(w, 1)", js.Markov(), variance="switching", **INTERCEPT),
        lambda p: pair(p, regime := p.markov(), 1 + regime),
        PAIR | SWITCHING | CHAIN,
    ),
    "threshold VAR": Family(
        js.Model("y + w ~ lag(w, 1)", js.Threshold(z="lag(w, 1)"), **INTERCEPT),
        lambda p: pair(p, 1 * (p.w > -0.5)),
        PAIR | COMMON,
    ),
    "smooth VAR": Family(
        js.Model("y + w ~ lag(w, 1)", js.Smooth(z="z"), **INTERCEPT),
        lambda p: pair(p, expit(3 * p.z)),
        PAIR | COMMON | {"gamma": 3, "threshold": 0},
    ),
    "Poisson Markov": Family(
        js.Model("y ~ x", js.Markov(), family="poisson", **INTERCEPT),
        lambda p: p.rng.poisson(np.exp(0.5 + 1.5 * p.markov() + 0.3 * p.x)),
        COUNTS | CHAIN,
    ),
    "Poisson threshold": Family(
        js.Model("y ~ x", js.Threshold(z="z"), family="poisson", **INTERCEPT),
        lambda p: p.rng.poisson(np.exp(0.5 + 1.5 * (p.z > 0.2) + 0.3 * p.x)),
        COUNTS,
    ),
    "Student-t Markov": Family(
        js.Model("y ~ 1", js.Markov(), family="t"),
        lambda p: 3 * p.markov() + p.rng.standard_t(4, len(p.y)),
        LEVELS | CHAIN | {"df": 4},
    ),
    "forbidden move": Family(
        js.Model("y ~ 1", js.Markov(3), fixed={"p[0->2]": 0}),
        forbidden,
        LEVELS | {"Intercept[2]": 6, "p[0->0]": 0.9, "p[1->0]": 0.1, "p[1->1]": 0.8, "p[2->0]": 0.05, "p[2->2]": 0.9},
    ),
    "lags by regime": Family(
        js.Model(["y ~ lags(y, 2)", "y ~ lag(y, 1)"], js.Threshold(z="z")),
        lambda p: np.where(p.z > 0, 3 + 0.2 * p.y, 0.5 * p.y - 0.3 * p.older) + p.e,
        LEVELS | {"lag(y, 1)[0]": 0.5, "lag(y, 2)[0]": -0.3, "lag(y, 1)[1]": 0.2},
    ),
    "missing y": Family(
        js.Model("y ~ 1", js.Markov()), lambda p: np.where(p.f > 0.8, np.nan, 3 * p.markov() + p.e), LEVELS | CHAIN
    ),
    "custom density and rule": Family(
        js.Model("y ~ 1", js.Custom(z="z", rule=Bowl()), family=Logistic(), fixed={"Intercept[0]": 0}),
        lambda p: 4 * p.transition(expit(-1.5 + 1.5 * p.z**2)) + 0.5 * p.rng.logistic(size=len(p.y)),
        {"Intercept[1]": 4, "family.log_scale": np.log(0.5), "rule.level": -1.5, "rule.curve": 1.5},
    ),
    "Markov GARCH": Family(
        js.Model("y ~ 0", js.Markov(), variance="garch"), lambda p: garch(p, lasting(p), p.e), GARCH, 2500
    ),
    "Markov GJR, t": Family(
        js.Model("y ~ 1", js.Markov(), switching="none", variance="gjr", family="t"),
        lambda p: 0.05 + garch(p, lasting(p), unit_t(p, 8), LEVERAGE),
        GARCH | {"Intercept": 0.05, "leverage[0]": 0.08, "leverage[1]": 0.1, "df": 8},
        2500,
    ),
    "threshold GARCH": Family(
        js.Model("y ~ lag(y, 1)", js.Threshold(z="z", at=0.0), variance="garch", common="variance"),
        lambda p: np.where(p.z > 0, 0.5 - 0.2 * p.y, 0.3 * p.y) + garch(p, 0, p.e),
        ONE_GARCH | {"Intercept[0]": 0, "Intercept[1]": 0.5, "lag(y, 1)[0]": 0.3, "lag(y, 1)[1]": -0.2},
        2500,
    ),
    "one GJR, skewed t": Family(
        js.Model("y ~ 1", variance="gjr", family="skewed t"),
        lambda p: garch(p, 0, unit_skewed_t(p, 6, 0.85), LEVERAGE),
        ONE_GARCH | {"Intercept": 0, "leverage": 0.08, "df": 6, "skew": 0.85},
        2500,
    ),
    "switching df": Family(
        js.Model("y ~ 1", js.Markov(), family="t", switching=["all", "df"]),
        lambda p: 5 * (regime := p.markov()) + p.rng.standard_t(np.where(regime, 6, 3)),
        LEVELS | CHAIN | {"Intercept[1]": 5, "df[0]": 3, "df[1]": 6},
        2500,
    ),
    "negative binomial Markov": Family(
        js.Model("y ~ x", js.Markov(), family="negative binomial", **INTERCEPT),
        lambda p: negative_binomial(p, 0.5 + 1.5 * p.markov() + 0.3 * p.x, 0.2),
        COUNTS | CHAIN | {"dispersion": 0.2},
    ),
    "binomial Markov": Family(
        js.Model("y ~ x", js.Markov(), family="binomial", trials=10, **INTERCEPT),
        lambda p: p.rng.binomial(10, expit(-1.5 + 2.5 * p.markov() + 0.5 * p.x)),
        ODDS | CHAIN,
    ),
    "binary threshold": Family(
        js.Model("y ~ x", js.Threshold(z="z"), family="binomial", **INTERCEPT),
        lambda p: p.rng.binomial(1, expit(-1.5 + 2.5 * (p.z > 0.2) + 0.5 * p.x)),
        ODDS,
    ),
    "beta-binomial Markov": Family(
        js.Model("y ~ x", js.Markov(), family="beta-binomial", trials=20, **INTERCEPT),
        lambda p: beta_binomial(p, 20, -1.5 + 2.5 * p.markov() + 0.5 * p.x, 0.1),
        ODDS | CHAIN | {"dispersion": 0.1},
    ),
}


def simulate(step, samples, length, seed):
    rng, rows = np.random.default_rng(seed), []
    period = Period(rng, samples)
    for t in range(-BURN_IN, length):
        period.x, period.z, period.e, period.f = rng.normal(size=(4, samples))
        period.share = (t + 1) / length
        drawn = step(period)
        period.older, (period.y, period.w) = period.y, drawn if isinstance(drawn, tuple) else (drawn, period.w)
        rows.append([period.y, period.w, period.x, period.z])
    return dict(zip("ywxz", np.array(rows[BURN_IN:], float).transpose(1, 2, 0)))


def errors(name, samples, length=None):
    """The fits, and each estimate's error in units of its standard error."""
    model, step, truth, usual_length = FAMILIES[name]
    length = length or usual_length
    many = model.fit_many(simulate(step, samples, length, list(FAMILIES).index(name)), progress=False)
    return many, (many.params[list(truth)] - list(truth.values())) / many.se[list(truth)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="; ".join(FAMILIES))
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--length", type=int)
    options, rows = parser.parse_args(), []
    for name in options.families or FAMILIES:
        start = time.perf_counter()
        many, scaled = errors(name, options.samples, options.length)
        covered = 100 * (scaled.abs() <= ndtri(0.975)).mean()  # a missing standard error covers nothing
        figures = [f"{covered.min():.1f}", f"{covered.max():.1f}", f"{scaled.median().abs().max():.2f}"]
        rows.append([name, len(covered), *figures, (~many.converged).sum()])
        print(*rows[-1], covered.idxmin(), f"{time.perf_counter() - start:.0f} s", sep=" | ", file=sys.stderr)
    heads = ["family", "parameters", "least covered", "most covered", "largest median error", "not converged"]
    print(tabulate(rows, heads, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
