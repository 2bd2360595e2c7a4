"""The entry point `compare`: adjust the sample, fit every kind of switching, test, and decide."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from jaxswitch.api.fit import Fit
from jaxswitch.core.inference.sequential import EarlyStop
from jaxswitch.core.inference.verdict import PairKey, decide
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.data.weights import Dates, Weights
from jaxswitch.errors import InputError, fraction, true_or_false
from jaxswitch.inference.nested import default_draws
from jaxswitch.inference.ratios import RatioTester
from jaxswitch.inference.results import TestResult
from jaxswitch.inference.tester import Simulation, exogeneity_note
from jaxswitch.models.stated import Variance
from jaxswitch.report.progress import compile_progress
from jaxswitch.selection.comparison.adjusting import adjusted
from jaxswitch.selection.comparison.checks import run_checks
from jaxswitch.selection.comparison.counts import adjusted_counts
from jaxswitch.selection.comparison.lattice import lattice, with_rivals
from jaxswitch.selection.comparison.result import Comparison


def compare(
    formula: str,
    data: Any,
    *,
    z: str | Sequence[str] | None = None,
    k: int = 2,
    switching: str | Sequence[str] = "all",
    variance: Variance = "common",
    common: str | Sequence[str] | None = None,
    family: Any = "gaussian",
    trials: int | str | None = None,
    error_ar: int = 0,
    link: Literal["logit", "probit"] = "logit",
    trim: float = 0.15,
    adjust: bool = True,
    exclude: Dates = None,
    weights: Weights = None,
    level: float = 0.05,
    reps: int = 999,
    seed: int = 0,
    starts: int | None = None,
    early_stop: bool = True,
    dates: str | None = None,
    progress: bool = True,
) -> Comparison:
    """Say whether and how the coefficients of one sample switch, and what its variance does.

    No switching, a threshold, independent switching and Markov switching are fitted to the same rows, the last two
    also with probabilities that depend on z. Bootstrap likelihood-ratio tests of nested pairs, and then the BIC,
    choose among them.

    Args:
        formula: The regression, such as "y ~ x + lags(y, 2)".
        data: One sample, as a data frame or a dict of columns.
        z: The variable or variables that may drive the regime. Without it, only no switching, independent
            switching and Markov switching are tested.
        k: The number of regimes.
        switching: The terms whose coefficients switch, or "all".
        variance: Whether the regimes have a "common" error variance, a "switching" one, or "garch" or "gjr".
        common: The GARCH parameters that do not switch, as for `Model`. With "variance", only the mean is tested.
        family, trials: The distribution of the response, as for `Model`.
        error_ar: The order of autoregressive errors.
        link: The link from z to the regime probabilities.
        trim: The least share of the sample on each side of a threshold.
        adjust: Whether to allow first for missing lags, extreme rows and changing volatility, in every model alike.
            Counts are adjusted for missing lags and overdispersion.
        exclude: Dates to set aside, also where they serve as lags.
        weights: A weight for each row, which divides its error variance, or the name of a column of them.
        level: The significance level.
        reps: The number of bootstrap draws in each test. A test at a share of the level makes more if it needs
            them to reject at all.
        seed: The seed of the bootstrap draws.
        starts: A fixed number of starting values. By default more are tried while they disagree.
        early_stop: Whether a test stops drawing once its outcome is all but certain. Its p-value is still exact.
        dates: The name of the column of dates, or how they are written, as for `read`.
        progress: Whether to show a progress bar.

    Returns:
        A `Comparison`, with the verdict and the fits and tests behind it.

    References:
        "Testing between different types of switching regression models", for the nesting of the models.
        Kass and Raftery (1995), "Bayes factors", Journal of the American Statistical Association, for the reading
        of differences in BIC.
    """
    level, adjust = fraction("level", level), true_or_false("adjust", adjust)
    true_or_false("early_stop", early_stop)  # the tests would refuse it only after every model is fitted
    simulation = Simulation(reps, seed, None, starts, dates, progress, exclude=exclude, weights=weights)
    simulation.require_level(level)
    of_response = {"variance": variance, "common": common, "family": family, "trials": trials}
    models = lattice(formula, z, k, link, trim, switching=switching, error_ar=error_ar, **of_response)
    discrete = bool(models["none"].is_discrete)
    kinds, unadjusted = list(models), simulation.problem([*models.values()], data)
    if unadjusted.design.table.is_batch:
        raise InputError("compare takes one sample; for a batch use lr_test or embedding_test.")
    for name, count in unadjusted.responses.nunique().items():
        if count < 3 and not discrete:
            raise InputError(f'{name} takes only two values, so it is not continuous: give family="binomial".')
    unadjusted.refuse_unlike_returns()
    models["none"].require("draw(key, location)", "compare")
    exogeneity_note(unadjusted)  # refuses terms that cannot be drawn, before any fitting
    table = unadjusted.design.table
    with compile_progress(progress):
        adjustment = (adjusted_counts if discrete else adjusted)(with_rivals(models, trim, table), table, adjust)
        tester = RatioTester(adjustment.problem, simulation, "light")

    problem, names = adjustment.problem, list(adjustment.models)
    results: dict[PairKey, TestResult] = {}
    fits = {name: Fit(problem, i, index_batch(tester.observed(i), 0), seed=seed) for i, name in enumerate(names)}

    def run(pair: PairKey, test_level: float) -> float:
        null, alternative, draws = pair
        test_reps = max(reps, math.ceil(1 / test_level) - 1)  # with fewer, no p-value could reach that level
        stop = EarlyStop(test_level, level)
        results[pair] = tester.test(names.index(null), names.index(alternative), draws, stop, early_stop, test_reps)
        return results[pair].pvalue

    specs = dict(zip(names, problem.specs))
    threshold_draws = default_draws(specs["none"], specs.get("threshold", specs["none"]))
    # Skewed errors must not pass for a mixture. Beside fat tails, only the residuals themselves are skewed enough.
    mixture_draws = "skewed" if specs["none"].template.family.is_normal else "permuted"
    resamples = all(spec.template.resamples for spec in problem.specs)
    if not resamples:  # nor must rates with a longer tail than the gamma's
        mixture_draws = "skewed" if adjustment.models["none"].family == "negative binomial" else "parametric"
    decision = decide({kind: fits[kind].bic for kind in kinds}, run, level, threshold_draws, mixture_draws, resamples)
    notes = list(dict.fromkeys(note for test in results.values() for note in test.notes))
    checks = run_checks(fits, decision.candidates, adjustment)
    return Comparison(*decision, fits, results, checks, adjustment, level, reps, notes, seed)
