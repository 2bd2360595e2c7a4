"""What does `compare` say of counts that are only overdispersed or autocorrelated, and of counts that switch?

uv run python -m experiments.audits.counts [--samples N]
"""

import argparse
import collections
import warnings

import numpy as np

import jaxswitch as js
from experiments.audits.families import beta_binomial, negative_binomial, simulate

POISSON, BINOMIAL = {"family": "poisson"}, {"family": "binomial", "trials": 20}
DESIGNS = {
    "Poisson": (POISSON, lambda p: p.rng.poisson(np.exp(1.5 + 0.3 * p.x))),
    "gamma rates": (POISSON, lambda p: negative_binomial(p, 1.5 + 0.3 * p.x, 0.5)),
    "log-normal rates": (POISSON, lambda p: p.rng.poisson(np.exp(1.5 + 0.3 * p.x + 0.6 * p.e))),
    "Markov Poisson": (POISSON, lambda p: p.rng.poisson(np.exp(1 + p.markov() + 0.3 * p.x))),
    "Markov, gamma rates": (POISSON, lambda p: negative_binomial(p, 1 + 1.5 * p.markov() + 0.3 * p.x, 0.1)),
    "autoregressive": (POISSON, lambda p: negative_binomial(p, 0.7 + 0.5 * np.log1p(p.y) + 0.3 * p.x, 0.2)),
    "beta probabilities": (BINOMIAL, lambda p: beta_binomial(p, 20, 0.5 * p.x - 0.5, 0.1)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", help="; ".join(DESIGNS))
    parser.add_argument("--samples", type=int, default=50)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.designs or DESIGNS:
        family, step = DESIGNS[name]
        data = simulate(step, options.samples, 200, 0)
        results = (
            js.compare("y ~ x", {"y": y, "x": x}, reps=199, progress=False, **family)
            for y, x in zip(data["y"], data["x"])
        )
        print(name, dict(collections.Counter(result.verdict for result in results)), flush=True)


if __name__ == "__main__":
    main()
