"""The benchmark's jobs for smooth transitions, VARs, counts, breaks and very long samples."""

import jax.numpy as jnp
import numpy as np
from hmmlearn.hmm import PoissonHMM
from scipy.special import expit

import jaxswitch as js
from experiments.audits.families import FAMILIES, simulate
from experiments.benchmarks.timing import in_r, optima, peak_memory, tenfold, timed, warm
from experiments.samples import row
from jaxswitch import core
from jaxswitch.core.runtime.compilation import compiled

BATCH, PEER_SHARE = 1000, 30


def gaussian_loglik(squares, rows):
    return -rows / 2 * (np.log(2 * np.pi * squares / rows) + 1)


def lstar(options):
    """tsDyn's optimum counts only where its threshold is inside the trimmed range, as ours must be."""
    model = js.Model("y ~ lags(y, 2)", js.Smooth(z="lag(y, 2)", trim=0.1))
    call = """m <- tryCatch(lstar(y, 2, thDelay = 1, trace = FALSE), error = function(e) NULL)
if (is.null(m)) c(NA, NA) else c(sum(residuals(m)^2, na.rm = TRUE), coef(m)[["th"]])"""

    def scores(found, samples):
        z = np.sort([y[:-2] for y in samples])
        low, high = z[:, z.shape[1] // 10], z[:, -1 - z.shape[1] // 10]
        inside = (found[:, 1] >= low) & (found[:, 1] <= high)
        return np.where(inside, gaussian_loglik(found[:, 0], len(samples[0]) - 2), -np.inf)

    lynx = js.datasets.load("lynx").log10_lynx.to_numpy()
    ours, seconds = warm(lambda: model.fit({"y": lynx}), 21)
    found, peer = in_r(options.rscript, "tsDyn", call, [lynx], 5)
    yield "LSTAR on lynx", "tsDyn", peer, seconds, optima(ours.loglike, scores(found, [lynx]))
    y = simulate(lambda p: 0.6 * p.y + (0.3 * p.y - 0.8 * p.older) * expit(3 * p.older) + p.e, BATCH, 200, 1)["y"]
    ours, seconds = warm(lambda: model.fit_many({"y": y}), 3)
    found, peer = in_r(options.rscript, "tsDyn", call, y[:PEER_SHARE])
    yield (
        "1,000 LSTARs",
        "tsDyn",
        peer * BATCH,
        seconds,
        optima(ours.loglike[:PEER_SHARE], scores(found, y[:PEER_SHARE])),
    )


def tvar(options):
    model = js.Model("y + w ~ lags(y, 2) + lags(w, 2)", js.Threshold(z="lag(w, 1)", trim=0.1))
    call = """m <- TVAR(y, 2, thDelay = 1, mTh = 2, trace = FALSE, plot = FALSE); e <- residuals(m)
-nrow(e) / 2 * (log(det(2 * pi * crossprod(e) / nrow(e))) + 2)"""
    data = simulate(FAMILIES["threshold VAR"].step, BATCH, 400, 1)
    found, peer = in_r(options.rscript, "tsDyn", call, np.stack([data["y"], data["w"]], 2)[:PEER_SHARE])
    ours, seconds = warm(lambda: model.fit(row(data, 0)), 31)
    yield "a threshold VAR, T = 400", "tsDyn", peer, seconds, optima(ours.loglike, found[0])
    ours, seconds = warm(lambda: model.fit_many(data))
    yield "1,000 of them", "tsDyn", peer * BATCH, seconds, optima(ours.loglike[:PEER_SHARE], found[:, 0])


def breaks(options):
    call = "b <- breakpoints(y ~ 1, breaks = 2); breakpoints(b, breaks = 2)$RSS"
    model, rate = js.Model("y ~ 1", js.Threshold(3, "time")), js.datasets.load("real_interest").rate.to_numpy()
    for y, repeats in ((rate, 20), (simulate(FAMILIES["breaks"].step, 1, 1000, 1)["y"][0], 1)):
        ours, seconds = warm(lambda y=y: model.fit({"y": y}), 31)
        found, peer = in_r(options.rscript, "strucchange", call, [y], repeats)
        yield (
            f"two breaks, T = {len(y):,}",
            "strucchange",
            peer,
            seconds,
            optima(ours.loglike, gaussian_loglik(found[0], len(y))),
        )


@compiled
def _poisson_score(log_odds, log_rates, y):
    template = core.blank_model(core.markov(), family="poisson")
    return template.with_vector(jnp.concatenate([log_odds, log_rates])).loglik(core.make_sample(y))


def counts(_):
    y = simulate(lambda p: p.rng.poisson(3 + 5 * p.markov()), BATCH, 200, 1)["y"]
    ours, seconds = warm(lambda: js.Model("y ~ 1", js.Markov(), family="poisson").fit_many({"y": y}))
    fits, peer = timed(lambda: [PoissonHMM(2, random_state=0).fit(v[:, None].astype(int)) for v in y[:PEER_SHARE]])
    logits = [np.log(np.maximum(fit.transmat_, 1e-12)) @ [-1, 1] for fit in fits]
    scores = [_poisson_score(odds, np.log(fit.lambdas_[:, 0]), v) for odds, fit, v in zip(logits, fits, y)]
    yield (
        "1,000 Poisson Markov models",
        "hmmlearn",
        peer * BATCH / PEER_SHARE,
        seconds,
        optima(ours.loglike[:PEER_SHARE], scores),
    )


def measure_growth(length, kind):
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, length))
    regime = z > 0 if kind == "threshold" else (rng.random(length) < 0.1).cumsum() % 2
    model = js.Model("y ~ x", js.Threshold(z="z") if kind == "threshold" else js.Markov())
    seconds = warm(lambda: model.fit({"y": 2 * regime + (1 - regime) * x + noise, "x": x, "z": z}), 3)[1]
    print(seconds, peak_memory())


def growth(_):
    for kind in ("threshold", "markov"):
        tenth, seconds, peak = tenfold(measure_growth, 100_000, kind)
        yield f"{kind}, T = 1,000,000 (peak {peak:.2f} GB)", "10 times T = 100,000", tenth, seconds, ""
