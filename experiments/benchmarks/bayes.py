"""The benchmark's job for the threshold sampler, against the same moves in plain NumPy."""

import math
from itertools import pairwise

import numpy as np

import jaxswitch as js
from experiments.benchmarks.timing import timed, warm
from jaxswitch.core.bayes.diagnostics import effective_size


def numpy_chain(space, steps, seed):
    """Run one chain for an autoregression, using the package's tables. Return (regimes, z, log evidence) draws."""
    rng, lags, top, slots = np.random.default_rng(seed), space.lags, space.rows.shape[1] - 1, len(space.log_prior)
    (scale, precision), rows, min_rows = map(float, space.prior), space.rows.tolist(), int(space.min_rows)
    ridge, sizes = np.diag([precision] * (lags + 1) + [scale]), np.arange(1, lags + 2)
    log_orders = np.arange(lags + 1) * math.log(2) - np.log([math.factorial(order) for order in range(lags + 1)])
    log_orders -= np.logaddexp.reduce(log_orders)

    def fitted(z, cuts):
        """Each regime's log evidence by order, and the log posterior summed over orders."""
        ends = [0, *sorted(cut for cut in cuts if cut is not None), top]
        counts = [rows[z][high] - rows[z][low] for low, high in pairwise(ends)]
        if min(counts) < min_rows:
            return None, -math.inf
        roots = np.linalg.cholesky(space.cross_products[z, ends[1:]] - space.cross_products[z, ends[:-1]] + ridge)
        occam = 0.5 * sizes * math.log(precision) - np.log(roots.diagonal(0, 1, 2)[:, :-1]).cumsum(1)
        squares = (roots[:, -1, :0:-1] ** 2).cumsum(1)[:, ::-1]
        shapes = 0.5 * (1 + np.array(counts))[:, None]
        evidence = (
            occam - shapes * np.log(np.pi * squares) + [[math.lgamma(s) + 0.5 * math.log(scale)] for s in shapes[:, 0]]
        )
        return evidence, np.logaddexp.reduce(evidence + log_orders, 1).sum() + space.log_prior[len(counts) - 1, z]

    z, cuts, orders, kept = 0, [None] * (slots - 1), [0], []
    evidence, log_posterior = fitted(z, cuts)
    for step in range(steps):
        u, new_z, new, ratio = rng.random(12).tolist(), z, list(cuts), 0.0
        active = [i for i, cut in enumerate(cuts) if cut is not None]
        chosen, move = (
            active and [active[int(u[1] * len(active))]],
            sum(u[0] * 0.75 > edge for edge in (0.2, 0.35, 0.6)),
        )
        if move == 0:
            for i in chosen:
                new[i] = min(max(new[i] + int((top / 4) ** u[2]) * (1 if u[3] < 0.5 else -1), 0), top)
        else:
            new_z = int(u[2] * len(rows)) if move == 3 else z
            for i in (chosen, [int(u[1] * (slots - 1))], active)[move - 1]:
                ratio += 0 if cuts[i] is None else space.log_proposal[z, cuts[i]]
                dies = move == 2 and cuts[i] is not None
                new[i] = None if dies else int(space.proposals[new_z, int(u[10 + i] * space.proposals.shape[1])])
                ratio -= 0 if dies else space.log_proposal[new_z, new[i]]
        new_evidence, new_log_posterior = fitted(new_z, new)
        if math.log(u[4]) < new_log_posterior - log_posterior + ratio:
            z, cuts, evidence, log_posterior = new_z, new, new_evidence, new_log_posterior
            orders = (evidence + log_orders + rng.gumbel(size=evidence.shape)).argmax(1).tolist()
        j = int(u[5] * len(orders))
        if 0 <= (other := orders[j] + int(3 * u[6]) - 1) <= lags:
            gain = evidence[j, other] + log_orders[other] - evidence[j, orders[j]] - log_orders[orders[j]]
            orders[j] = other if math.log(u[7]) < gain else orders[j]
        if step % 20 == 0:
            kept.append((len(orders), z, sum(by_order[order] for by_order, order in zip(evidence, orders))))
    return np.array(kept)


def fewest_effective(regimes, z, evidence):
    """The smallest effective sample size among three (chain, draw) quantities."""
    return min(map(effective_size, (regimes, z == np.median(z), evidence.round(8))))


def sampler(_):
    """Times are for 1,000 effective draws. Ours include parsing, building the tables and the diagnostics."""
    lynx, model = js.datasets.load("lynx"), js.BayesThreshold("log10_lynx ~ lags(log10_lynx, 4)")
    result, seconds = warm(lambda: model.fit(lynx))
    chains, peer = timed(lambda: np.array([numpy_chain(result.space, 50_000, seed)[500:] for seed in range(4)]))
    ours = fewest_effective(*map(result.by_chain, (result.counts, result.states.structure.z, result.states.loglik)))
    remark = f"{seconds:.2f} s for R-hat {result.max_rhat:.3f} and {result.min_ess:,.0f} draws; "
    remark += f"P(2 regimes) {result.regimes[2]:.3f} and {np.mean(chains[..., 0] == 2):.3f}"
    theirs = fewest_effective(*np.moveaxis(chains, 2, 0))
    yield "1,000 effective draws on lynx", "NumPy, one core", 1000 * peer / theirs, 1000 * seconds / ours, remark
