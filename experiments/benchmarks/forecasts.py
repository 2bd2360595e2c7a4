"""The benchmark's jobs for forecasts."""

import numpy as np
import statsmodels.api as sm

import jaxswitch as js
from experiments.benchmarks.timing import in_r, timed, warm
from experiments.samples import draw

ORIGINS, PEER_SHARE = 200, 10


def backtests(_):
    """statsmodels only refits, since it cannot forecast a Markov model."""
    y = draw("markov", 1, 400, 7, slopes=(0, 0), ar=0.4)["y"][0]
    model = js.Model("y ~ lag(y, 1)", js.Markov())
    stops = len(y) - ORIGINS + np.arange(0, ORIGINS, PEER_SHARE)
    peers = [sm.tsa.MarkovRegression(y[1:stop], 2, exog=y[: stop - 1]) for stop in stops]
    fits, peer = timed(lambda: [each.fit(cov_type="none") for each in peers])
    for horizon in (1, 12):
        result, seconds = warm(lambda h=horizon: js.backtest(model, {"y": y}, origins=ORIGINS, horizon=h))
        gaps = result.fits["Markov"][0].loglike[::PEER_SHARE] - [fit.llf for fit in fits]
        same = f"higher in {(gaps > 1e-3).sum()}, lower in {(gaps < -1e-3).sum()} of {len(gaps)}"
        yield f"a Markov backtest, 200 origins, to step {horizon}", "statsmodels", peer * PEER_SHARE, seconds, same


def paths(options):
    lynx = js.datasets.load("lynx").log10_lynx.to_numpy()
    fit = js.Model("y ~ lags(y, 2)", js.Threshold(z="lag(y, 2)")).fit({"y": lynx})
    _, seconds = warm(lambda: fit.forecast(24).to_frame(0.95), 21)
    call = 'predict(setar(y, 2, thDelay = 1, trace = FALSE), n.ahead = 24, type = "MC", nboot = 1000)$pred'
    _, peer = in_r(options.rscript, "tsDyn", call, [lynx])
    peer = 10 * (peer - in_r(options.rscript, "tsDyn", "setar(y, 2, thDelay = 1, trace = FALSE); 0", [lynx], 5)[1])
    yield "10,000 SETAR paths of 24 steps", "tsDyn", peer, seconds, ""
