"""Time jaxswitch and its peers in one run, and score the peers' estimates under our likelihood.

    uv run --group peers --with numba python -m experiments.benchmarks.peers [job ...] [--potter FILE]

Run it on an idle machine. Warm times are medians; peers fit part of a batch and are scaled up.
"""

import argparse
import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
import tsecon
from dynamax.hidden_markov_model import LinearRegressionHMM
from hmmlearn.hmm import GaussianHMM
from tabulate import tabulate

import jaxswitch as js
from experiments.benchmarks.bayes import sampler
from experiments.benchmarks.families import breaks, counts, growth, lstar, tvar
from experiments.benchmarks.forecasts import backtests, paths
from experiments.benchmarks.studies import million, paper
from experiments.benchmarks.timing import ROOT, in_r, optima, timed, warm
from experiments.samples import draw, row
from jaxswitch import core
from jaxswitch.core.estimation.e_step import blank_tally
from jaxswitch.core.estimation.objective import evaluate
from jaxswitch.core.numerics.bfgs import Stopping, advance, begin
from jaxswitch.core.runtime.batching import in_parallel
from jaxswitch.core.runtime.compilation import compiled

BATCH, PEER_SHARE = 2000, 100
SIGMAS = (0.7, 1.5)
REGRESSION = js.Model("y ~ x", js.Markov(), variance="switching")
HAMILTON = js.Model("growth ~ 1", js.Markov(), error_ar=4)


def chain(transition, coefficients, variances, ar=()):
    """A peer's estimates of a two-regime Markov model, as a model of the array layer."""
    transition, coefficients = np.clip(transition, 1e-12, 1), np.array(coefficients)
    return core.Switching(
        core.LatentRegimes(np.log(transition[:, 1] / transition[:, 0])[:, None, None]),
        core.Regression(coefficients, np.zeros(0), np.array([ar]), (True,) * coefficients.shape[1]),
        core.Gaussian(0.5 * np.log(np.ravel(variances))),
    )


@compiled
def score(model, y, x):
    """Our log-likelihood of a peer's estimates, or minus infinity where they break our bounds."""
    sample = core.make_sample(y, x, skip=model.mean.memory)
    counts = model.probabilities(sample).smoothed.sum(0)
    allowed = (model.family.variance_ratio >= 1e-3) & (counts >= model.mean.switching_count + 2).all()
    return jnp.where(allowed, model.loglik(sample), -jnp.inf)


def statsmodels_regression(y, x):
    fit = sm.tsa.MarkovRegression(y, 2, exog=x, switching_variance=True).fit(cov_type="none")
    return chain(fit.regime_transition[:, :, 0].T, fit.params[2:-2].reshape(-1, 2).T, fit.params[-2:])


def with_intercept(x):
    return np.column_stack([np.ones(len(x)), x])


def regressions(_):
    data = draw("markov", BATCH, 200, 1, sigmas=SIGMAS)
    _, cold = timed(lambda: REGRESSION.fit_many(data))
    ours, seconds = warm(lambda: REGRESSION.fit_many(data))
    pairs = list(zip(data["y"][:PEER_SHARE], data["x"]))
    fits, peer = timed(lambda: [statsmodels_regression(y, x) for y, x in pairs])
    scores = [score(fit, y, with_intercept(x)) for fit, (y, x) in zip(fits, pairs)]
    gap = optima(ours.loglike[:PEER_SHARE], scores)
    yield "2,000 Markov regressions", "statsmodels", peer * BATCH / PEER_SHARE, seconds, gap
    yield "the same, with compilation", "statsmodels", peer * BATCH / PEER_SHARE, cold, ""
    alone, seconds = warm(lambda: [REGRESSION.fit(row(data, i)).loglike for i in range(20)], 3)
    yield "one of them", "statsmodels", peer / PEER_SHARE, seconds / 20, optima(np.array(alone), scores[:20])


def means(_):
    y = draw("markov", BATCH, 200, 2, slopes=(0, 0), sigmas=SIGMAS)["y"]
    ours, seconds = warm(lambda: js.Model("y ~ 1", js.Markov(), variance="switching").fit_many({"y": y}))
    for name, options in (("hmmlearn", {}), ("hmmlearn, to convergence", {"n_iter": 1000, "tol": 1e-4})):
        fits, peer = timed(
            lambda options=options: [GaussianHMM(2, random_state=0, **options).fit(v[:, None]) for v in y[:PEER_SHARE]]
        )
        scores = [score(chain(f.transmat_, f.means_, f.covars_), v, np.ones(200)) for f, v in zip(fits, y)]
        gap = optima(ours.loglike[:PEER_SHARE], scores)
        yield "2,000 without regressors", name, peer * BATCH / PEER_SHARE, seconds, gap


def em_step(_):
    data, batch_size = draw("markov", BATCH, 200, 1, sigmas=SIGMAS), 50
    transition, coefficients = np.array([[0.8, 0.2], [0.2, 0.8]]), np.array([[0.5, 0.5], [1.5, 0.0]])
    first = jax.tree.map(lambda a: a[..., None] * np.ones(batch_size), chain(transition, coefficients, [1.0, 2.0]))

    @compiled
    def our_steps(model, y, x):
        def step(block):
            y, x = (values.T for values in block)
            ones = jnp.ones_like(y)
            sample = core.Sample(y, jnp.stack([ones, x], 1), jnp.zeros((200, 0, batch_size)), ones)
            start = begin(model.vector, blank_tally(model, batch_size))
            stepped = advance(start, lambda at: evaluate(model, 1e-3, sample, at), Stopping(1, 1, 0.0))
            return stepped.point + stepped.length * stepped.direction

        return jax.lax.map(step, (y, x))

    halves = [(first, y, x) for y, x in zip(*(data[name].reshape(2, -1, batch_size, 200) for name in "yx"))]
    _, seconds = warm(lambda: list(in_parallel(our_steps, iter(halves))), 31)
    with jax.enable_x64(True):
        hmm = LinearRegressionHMM(2, 1, 1)
        params, properties = hmm.initialize(
            transition_matrix=jnp.array(transition),
            emission_weights=jnp.array(coefficients[:, 1:, None]),
            emission_biases=jnp.array(coefficients[:, :1]),
            emission_covariances=jnp.array([[[1.0]], [[2.0]]]),
        )

        def their_step(y, x):
            statistics, _ = jax.vmap(lambda y, x: hmm.e_step(params, y, x))(y[None, :, None], x[None, :, None])
            return hmm.m_step(params, properties, statistics, hmm.initialize_m_step_state(params, properties))[0]

        steps, arrays = jax.jit(jax.vmap(their_step)), (jnp.array(data["y"]), jnp.array(data["x"]))
        _, peer = warm(lambda: jax.block_until_ready(steps(*arrays)), 31)
    yield "one EM step on the 2,000", "dynamax", peer, seconds, ""


def hamilton(_):
    gnp = js.datasets.load("hamilton_gnp")
    y, ones = gnp.growth.to_numpy(), np.ones(len(gnp))
    ours, seconds = warm(lambda: HAMILTON.fit(gnp), 15)
    fit, peer = warm(lambda: sm.tsa.MarkovAutoregression(y, 2, 4, switching_ar=False).fit(cov_type="none"))
    model = chain(fit.regime_transition[:, :, 0].T, fit.params[2:4, None], fit.params[4], fit.params[5:])
    yield "Hamilton's AR(4)", "statsmodels", peer, seconds, optima(ours.loglike, score(model, y, ones))
    fit, peer = warm(lambda: tsecon.markov_switching_ar(y, k_regimes=2, order=4, switching_variance=False))
    transition = np.array(fit["transition"])
    transition = transition if np.allclose(transition.sum(1), 1) else transition.T
    model = chain(transition, np.array(fit["means"])[:, None], fit["variances"][:1], fit["ar"])
    yield "Hamilton's AR(4)", "tsecon", peer, seconds, optima(ours.loglike, score(model, y, ones))


def long_sample(_):
    data = row(draw("markov", 1, 100_000, 3, sigmas=SIGMAS), 0)
    ours, seconds = warm(lambda: REGRESSION.fit(data))
    fit, peer = timed(lambda: statsmodels_regression(data["y"], data["x"]))
    alone = f"""import jaxswitch as js
from experiments import samples
from experiments.benchmarks.timing import peak_memory
data = samples.row(samples.draw("markov", 1, 100_000, 3, sigmas={SIGMAS}), 0)
js.Model("y ~ x", js.Markov(), variance="switching").fit(data)
print(peak_memory())"""
    peak = float(subprocess.check_output([sys.executable, "-c", alone], cwd=ROOT))
    gap = optima(ours.loglike, score(fit, data["y"], with_intercept(data["x"])))
    yield f"T = 100,000 (peak {peak:.2f} GB)", "statsmodels", peer, seconds, gap


def hansen(options):
    model = js.Model("y ~ lags(y, 2)", js.Threshold(z="lag(y, 1)"))
    for length, share in ((200, 20), (2000, 1)):
        y = draw("none", 1, length, 4, slopes=(0, 0), ar=0.5)["y"][0]
        _, seconds = warm(lambda y=y: js.hansen_test(model, {"y": y}), 31)
        found, peer = warm(lambda y=y: tsecon.setar_test(y, 2, n_boot=999), 15)
        same = js.hansen_test(model, {"y": y}, form="wald", robust=False, reps=0).statistic
        job = f"Hansen's test, T = {length:,}"
        yield job, "tsecon", peer, seconds, f"sup-F {same - found['stat']:+.4f}"
        if options.rscript:
            call = f"setarTest(y, 2, trim = 0.15, nboot = {share}); 0"
            yield job, "tsDyn", in_r(options.rscript, "tsDyn", call, [y])[1] * 999 / (share + 1), seconds, ""


def standard_errors(_):
    data, gnp = row(draw("markov", 1, 200, 1, sigmas=SIGMAS), 0), js.datasets.load("hamilton_gnp")
    for job, fit, peer_model in (
        (
            "one regression",
            REGRESSION.fit(data),
            sm.tsa.MarkovRegression(data["y"], 2, exog=data["x"], switching_variance=True),
        ),
        (
            "Hamilton's AR(4)",
            HAMILTON.fit(gnp),
            sm.tsa.MarkovAutoregression(gnp.growth.to_numpy(), 2, 4, switching_ar=False),
        ),
    ):
        _, seconds = warm(lambda fit=fit: js.Fit(fit.problem, 0, fit.estimate).se, 31)
        params = peer_model.fit(cov_type="none").params
        _, peer = warm(lambda model=peer_model, params=params: model.smooth(params, cov_type="approx").bse)
        yield f"standard errors, {job}", "statsmodels", peer, seconds, ""


def comparison(options):
    """Time the `compare` command in a new process, against as many statsmodels fits as the command makes."""
    source = options.potter or js.datasets.path("hamilton_gnp")
    command = [sys.executable, "-m", "jaxswitch", "compare", source, "growth ~ lags(growth, 2)"]
    command += ["--z", "lag(growth, 2)", "--json"]
    with tempfile.TemporaryDirectory() as cache:

        def run(*more):
            return json.loads(subprocess.check_output([*command, *more], env=os.environ | {"JAXSWITCH_CACHE": cache}))

        _, cold = timed(run)
        runs = {"": timed(run, 3), ", --no-early-stop": timed(lambda: run("--no-early-stop"))}

    data = js.read(source)
    linear = js.Model("growth ~ lags(growth, 2)").fit(data)

    def markov_fits(seed):
        y = linear.simulate(seed=seed).growth.to_numpy()
        x = np.column_stack([y[1:-1], y[:-2]])
        models = [sm.tsa.MarkovRegression(y[2:], 2, exog=x, exog_tvtp=z) for z in (None, with_intercept(y[:-2]))]
        return [timed(lambda model=model: model.fit(cov_type="none"))[1] for model in models]

    each = np.mean([markov_fits(seed) for seed in range(20)])
    for suffix, (result, seconds) in runs.items():
        # Only fits that a printed test needs count, and of those only the ones without a closed form.
        streams = {}
        for test in result["tests"]:
            for kind in {test["null"], test["alternative"]} - {"none", "threshold"}:
                key = (test["null"], test["draws"], kind)
                streams[key] = max(streams.get(key, 0), test["reps"])
        fits = sum(streams.values())
        yield f"compare{suffix} ({fits:,} fits)", "statsmodels", fits * each, seconds, ""
        if not suffix:
            yield "the same, with compilation", "statsmodels", fits * each, cold, ""


def main():
    jobs = (regressions, means, em_step, hamilton, long_sample, standard_errors, hansen, comparison)
    jobs = {
        job.__name__: job
        for job in (*jobs, lstar, tvar, breaks, counts, growth, paper, million, backtests, paths, sampler)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=", ".join(jobs))
    parser.add_argument("--potter", help="Potter's (1995) GNP series, with a growth column; else Hamilton's is used")
    parser.add_argument("--rscript", default=shutil.which("Rscript"), help="an Rscript that has tsDyn and strucchange")
    options = parser.parse_args()
    os.environ["JAXSWITCH_CACHE"] = ""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    rows, need_r = [], ("lstar", "tvar", "breaks", "paths")
    for name in [name for name in options.jobs or jobs if options.rscript or name not in need_r]:
        for job, peer, theirs, ours, gap in jobs[name](options):
            rows.append((job, peer, f"{theirs:.3g}", f"{ours:.3g}", f"{theirs / ours:.3g}", gap))
            print(*rows[-1], sep="\t", file=sys.stderr)
    print(f"JAX {jax.__version__} on {jax.default_backend()}, Python {sys.version.split()[0]}, {os.cpu_count()} cores")
    print(tabulate(rows, ["job", "peer", "peer (s)", "ours (s)", "ratio", "our result"], "github"))


if __name__ == "__main__":
    main()
