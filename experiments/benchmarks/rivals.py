"""For each of `calls.CALLS`, the fastest peer that does the job, or else a NumPy baseline.

Each entry of `RIVALS` takes the data and the path of Rscript. It returns the peer's name, its warm time in seconds,
and its log-likelihood if that is comparable with ours.
"""

import numpy as np
import pandas as pd
import statsmodels.api as sm
import tsecon
from scipy.signal import lfilter

import jaxswitch as js
from experiments.benchmarks.bayes import numpy_chain
from experiments.benchmarks.calls import AR, REPS, batch, scratch, written
from experiments.benchmarks.families import gaussian_loglik
from experiments.benchmarks.timing import in_r, timed, warm


def lagged(data):
    y = data.y.to_numpy()
    return y[2:], np.column_stack([np.ones(len(y) - 2), y[1:-1], y[:-2]])


def markov_model(data, z=False):
    tvtp = sm.add_constant(data.z.to_numpy()[1:]) if z else None
    return sm.tsa.MarkovRegression(data.y.to_numpy()[1:], 2, exog=np.c_[data.y[:-1], data.x[1:]], exog_tvtp=tvtp)


def markov_fits(plain, with_z=0):
    """Time the fewest statsmodels fits that a job needs: `plain` Markov fits, and `with_z` fits with z."""

    def rival(data, _):
        uses_z = (False, True) if with_z else (False,)
        found = [timed(lambda z=z: markov_model(data, z).fit(cov_type="none"), 3) for z in uses_z]
        seconds = sum(count * each for count, (_, each) in zip((plain, with_z), found))
        return (
            ("statsmodels", seconds, found[-1][0].llf) if plain + with_z == 1 else ("statsmodels' fits", seconds, None)
        )

    return rival


def from_markov(use):
    def rival(data, _):
        params = (model := markov_model(data)).fit(cov_type="none").params
        return "statsmodels", warm(lambda: use(model, params, data))[1], None

    return rival


def timing(name, make, loglik=lambda *_: None, times=1):
    def rival(data, _):
        found, seconds = warm(lambda: make(data))
        return name, times * seconds, loglik(found, data)

    return rival


def in_package(package, call, loglik):
    def rival(data, rscript):
        if not rscript:
            return None
        found, seconds = in_r(rscript, package, call, [data[["y", "x"]].to_numpy()], 3)
        return package, seconds, loglik(found[0], data)

    return rival


def one_draw(y, rng):
    """One residual-bootstrap sample of an AR(2): the response and its regressors."""
    y = lfilter([1], [1, -0.5, -0.1], y[rng.integers(len(y), size=len(y))])
    return y[2:], np.column_stack([np.ones(len(y) - 2), y[1:-1], y[:-2]])


def added(columns):
    """The two regressions of an F test that adds `columns(x)` to the regressors."""
    return lambda y, x: [np.linalg.lstsq(each, y)[1] for each in (x, np.hstack([x, *columns(x)]))]


def arranged(y, x):
    """The arranged autoregression of Tsay's test."""
    rows = np.c_[x, y][np.argsort(x[:, 1])]
    sums, rest = np.cumsum(rows[:, :, None] * rows[:, None], 0)[(first := len(y) // 10) : -1], rows[first + 1 :]
    solved = np.linalg.solve(sums[:, :3, :3], np.stack([sums[:, :3, 3], rest[:, :3]], 2))
    fitted, leverage = np.einsum("tp,tpc->ct", rest[:, :3], solved)
    return np.linalg.lstsq(rest[:, :3], (rest[:, 3] - fitted) / np.sqrt(1 + leverage))[1]


def random_parameters(y, x):
    """The Carrasco-Hu-Ploberger statistic, maximised over 32 directions and 29 autocorrelations."""
    errors, shifts = y - x @ np.linalg.lstsq(x, y)[0], x @ np.ones((3, 32))
    slopes, scores, best = shifts * errors[:, None], np.linalg.qr(np.c_[x * errors[:, None], errors**2 - 1])[0], 0
    for rho in np.linspace(-0.7, 0.7, 29):
        terms = 0.5 * (slopes**2 - shifts**2) + slopes * lfilter([0, rho], [1, -rho], slopes, axis=0)
        best = max(best, (terms.sum(0) / np.sqrt((terms**2).sum(0) - ((scores.T @ terms) ** 2).sum(0))).max())
    return best


def robust_f(y, x):
    x = np.c_[x, np.roll(x[:, 1:], 7, axis=0)]
    slopes = (bread := np.linalg.inv(x.T @ x)) @ x.T @ y
    scores = x * (y - x @ slopes)[:, None]
    return slopes[3:] @ np.linalg.solve((bread @ scores.T @ scores @ bread)[3:, 3:], slopes[3:])


def setar_paths(steps, paths):
    rng, y, older = np.random.default_rng(0), np.zeros(paths), np.zeros(paths)
    drawn = np.empty((steps, paths))
    for step in range(steps):
        mean = np.where(y > 1, 1 + 0.5 * y + 0.1 * older, 0.3 * y - 0.1 * older)
        drawn[step] = mean + rng.normal(size=paths)
        y, older = drawn[step], y
    return drawn


def forecast(data):
    paths = setar_paths(12, 10 * len(data))
    return pd.DataFrame(np.c_[paths.mean(1), paths.std(1), np.quantile(paths, [0.05, 0.5, 0.95], axis=1).T])


def profile(data):
    y, x = lagged(data)
    rows = np.c_[x, y][np.argsort(x[:, 1])]
    sums, trim = np.cumsum(rows[:, :, None] * rows[:, None], 0), len(y) * 15 // 100
    return sum(1 / np.linalg.inv(side)[:, -1, -1] for side in (sums[trim:-trim], sums[-1] - sums[trim:-trim]))


def many(data, _):
    samples = batch(data)
    models = [sm.tsa.MarkovRegression(y, 2, exog=x) for y, x in zip(samples["y"][:10], samples["x"])]
    return (
        "statsmodels' fits",
        timed(lambda: [model.fit(cov_type="none") for model in models])[1] * len(data) / 10,
        None,
    )


def chains(data, _):
    space = js.BayesThreshold(AR, thin=10, draws=20).fit(data).space
    return "NumPy", timed(lambda: numpy_chain(space, 5000, 0))[1] * 40, None


def spline_step(data):
    """One sampler step with four bases in use: standardise a new basis, update cross-products, find the evidence."""
    (y, x), rng = lagged(data), np.random.default_rng(0)
    columns, products = np.array([*x.T, y, y]), np.eye(6)

    def step():
        uniforms = rng.random(15)
        basis = np.maximum(x[:, 1] - uniforms[0], 0)
        products[:5, 5] = columns @ ((basis - basis.mean()) / basis.std()) * (np.count_nonzero(basis) > 7)
        return np.log(np.linalg.cholesky(products).diagonal()).sum() > np.log(uniforms[1])

    return step


def reading(data, _):
    path = written(data)
    return "pandas", warm(lambda: pd.read_csv(path, index_col="date", parse_dates=True))[1], None


def pickled(load):
    def rival(data, _):
        fit, path = markov_model(data).fit(cov_type="none"), str(scratch("fit.pickle"))
        fit.save(path)
        return "statsmodels", warm(lambda: sm.load(path) if load else fit.save(path))[1], None

    return rival


def bootstrap(statistic, name="NumPy"):
    def rival(data, _):
        y, rng = data.y.to_numpy(), np.random.default_rng(0)
        return name, 999 * warm(lambda: statistic(*one_draw(y, rng)), 31)[1], None

    return rival


def setar_fit(data, p=2, delay=1):
    return tsecon.setar(data.y.to_numpy(), p, delay)


def with_errors(model, params, _):
    return model.smooth(params, cov_type="approx")


RIVALS = {
    "read": reading,
    "fit, linear": timing("tsecon", lambda data: tsecon.ols(*lagged(data), "nonrobust")),
    "fit, threshold": timing("tsecon", setar_fit, lambda fit, data: gaussian_loglik(fit["ssr"], len(data) - 2)),
    "fit, two breaks": timing(
        "tsecon", lambda data: tsecon.bai_perron(data.y.to_numpy(), sm.add_constant(data.x.to_numpy()), 2)
    ),
    "fit, smooth": in_package(
        "tsDyn",
        "sum(residuals(lstar(y[, 1], 2, trace = FALSE))^2, na.rm = TRUE)",
        lambda found, data: gaussian_loglik(found[0], len(data) - 2),
    ),
    "fit, mixture": in_package(
        "flexmix", "set.seed(1); flexmix(y[, 1] ~ y[, 2], k = 2)@logLik", lambda found, _: found[0]
    ),
    "fit, Markov": markov_fits(1),
    "fit, Markov(z)": markov_fits(0, 1),
    "fit, AR(1) errors": timing(
        "tsecon", lambda data: tsecon.markov_switching_ar(data.y.to_numpy(), 2, 1, False), lambda fit, _: fit["loglik"]
    ),
    "fit_many": many,
    "se": from_markov(lambda *given: with_errors(*given).bse),
    "smoothed": from_markov(
        lambda model, params, _: model.smooth(params, cov_type="none").smoothed_marginal_probabilities
    ),
    "summary": from_markov(lambda *given: str(with_errors(*given).summary())),
    "conf_int": from_markov(lambda *given: with_errors(*given).conf_int()),
    "threshold_set": timing("NumPy", profile),
    "simulate": timing("NumPy", lambda data: pd.DataFrame(setar_paths(len(data), 1))),
    "extend": from_markov(lambda _, params, data: markov_model(data).filter(params, cov_type="none")),
    "forecast": timing("NumPy", forecast),
    "multipliers": from_markov(lambda *given: with_errors(*given).cov_params()),
    "impulse_responses": timing("NumPy", lambda _: setar_paths(21, 4000).mean(1), times=6),
    "stability": timing("NumPy", lambda _: np.abs(setar_paths(2000, 200)).max(0)),
    "correlogram": timing("tsecon", lambda data: [each(data.y.to_numpy(), 20) for each in (tsecon.acf, tsecon.pacf)]),
    "backtest": markov_fits(50),
    "choose": timing("tsecon", lambda data: [setar_fit(data, p, delay) for p in (1, 2) for delay in (1, 2)]),
    "compare": markov_fits(2 * REPS),
    "lr_test": markov_fits(REPS),
    "wald_test": markov_fits(0, REPS),
    "lm_test": markov_fits(REPS),
    "cox_test": markov_fits(2 * REPS),
    "embedding_test": markov_fits(REPS, 2 * REPS),
    "specification_tests": markov_fits(REPS),
    "davies_test": markov_fits(1),
    "hansen_test": timing("tsecon", lambda data: tsecon.setar_test(data.y.to_numpy(), 2, n_boot=999)),
    "chan_test": bootstrap(lambda y, _: tsecon.setar(y, 2), "tsecon's fits"),
    "f_test": bootstrap(added(lambda x: [x * (x[:, 1:2] > 0)])),
    "tsay_test": bootstrap(arranged),
    **dict.fromkeys(
        ["lst_test", "transition_test", "constancy_test"],
        bootstrap(added(lambda x: [x[:, 1:] * x[:, 1:2] ** power for power in (1, 2, 3)])),
    ),
    "chp_test": bootstrap(random_parameters),
    "granger_test": bootstrap(robust_f),
    "BayesThreshold": chains,
    "BayesSplines": lambda data, _: ("NumPy", 200_000 * warm(spline_step(data), 501)[1], None),
    "study": many,
    "save": pickled(False),
    "load": pickled(True),
    "table": from_markov(lambda *given: with_errors(*given).summary().as_latex()),
}
