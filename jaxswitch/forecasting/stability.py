"""Whether a fitted model's simulated paths stay near its data, and if not, when and why they diverge."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxswitch.core.forecasting.impulses import DIVERGENCE_FACTOR, Divergences, divergences
from jaxswitch.errors import whole_number
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.options import checked_seed
from jaxswitch.forecasting.lags import companions, largest_roots, response_lags
from jaxswitch.forecasting.origin import Forecaster
from jaxswitch.inference.tester import exogeneity_note
from jaxswitch.report.text import Summarised, Text, frame_table, listed, paragraph, sections

_MAX_OPERATOR_ROWS = 1500  # the largest second-moment operator whose eigenvalues are computed
_UNIT_ROOT_TOLERANCE = 1e-7  # an exact unit root is computed only to this accuracy
_NORMALISED_BIAS_5_PERCENT = 14.1  # the Dickey-Fuller critical value of T (1 - root), with an intercept


@dataclass(frozen=True, repr=False, eq=False)
class Stability(Summarised):
    """Whether a fitted model is dynamically stable, judged from its roots and from simulated paths.

    Attributes:
        stable: True unless a path diverged, `variance_growth` is 1 or more, or every regime has a root of 1 or more.
        roots: The largest modulus of each regime's autoregressive roots, as if that regime lasted for ever. It is
            NaN where the response is not linear in its lags.
        variance_growth: The long-run factor by which second moments grow each period. Forecast variances converge
            if and only if it is below 1. It is NaN unless the transition probabilities are constant, and for very
            large systems.
        diverged: The share of simulated paths that passed 100 times the range of the data.
        explanation: The findings, as a paragraph.
    """

    stable: bool
    roots: pd.Series
    variance_growth: float
    diverged: float
    explanation: str

    def summary(self) -> Text:
        """Return the verdict, the roots and the explanation as printable text."""
        verdict = "Stable" if self.stable else "Not stable"
        return sections([verdict, frame_table(self.roots.to_frame(), 4), paragraph(self.explanation)])


def _variance_growth(fit: FittedModel, matrices: np.ndarray) -> float:
    """Return the spectral radius of the second-moment recursion, which is below 1 if and only if that converges."""
    companion_matrices, regimes = companions(matrices), fit.core.regimes
    k, size, _ = companion_matrices.shape
    if regimes.uses_z or regimes.ages > 1 or k * size**2 > _MAX_OPERATOR_ROWS:
        return np.nan
    transitions = fit.transition_matrix.to_numpy()
    # Block (j, i) is P(i -> j) times the Kronecker square of regime j's companion matrix.
    squares = [np.kron(companion, companion) for companion in companion_matrices]
    operator = np.block([[transitions[i, j] * squares[j] for i in range(k)] for j in range(k)])
    return float(np.abs(np.linalg.eigvals(operator)).max())


def regime_roots(fit: FittedModel) -> tuple[np.ndarray, float]:
    """Return each regime's largest root, and the growth factor of the variance, as `Stability` defines them.

    Each is the larger of its values for the lags of the response and for the autoregression of the errors.
    """
    k, ar = fit.model.k, np.asarray(fit.natural.ar)
    systems = [response_lags(fit).matrices(np.asarray(fit.natural.coefficients)), np.resize(ar, (k, ar.shape[1], 1, 1))]
    roots = np.max([largest_roots(matrices) for matrices in systems], axis=0)
    if roots.any() and not (fit.core.family.iid_shocks and fit.feedback.is_linear):
        return np.full(k, np.nan), np.nan
    growth = np.max([_variance_growth(fit, matrices) for matrices in systems])
    roots, growth = (np.where(np.abs(value - 1) < _UNIT_ROOT_TOLERANCE, 1.0, value) for value in (roots, growth))
    return roots, float(growth)


def _explain_paths(simulated: Divergences, roots: np.ndarray, periods: int) -> list[str]:
    """Say how many simulated paths diverged, how soon, in which direction and through which regime."""
    diverged = np.asarray(simulated.period) > 0
    if not diverged.any():
        return [f"None of {len(diverged)} paths of {periods:,} periods diverged."]
    times, upward = simulated.period[diverged], np.mean(simulated.side[diverged] > 0)
    direction = "upwards" if upward > 0.9 else "downwards" if upward < 0.1 else "in both directions"
    sentences = [
        f"{diverged.sum()} of {len(diverged)} paths passed {DIVERGENCE_FACTOR:g} times the range of the data "
        f"within {periods:,} periods, {direction}: the first after {times.min()}, half by {np.median(times):.0f}."
    ]
    visits = simulated.visits[:, diverged].sum(1)
    if np.isnan(roots).any():
        sentences.append(
            "The response is not linear in its lags: large values feed on themselves, or leave a term undefined."
        )
    elif len(roots) > 1 and visits.any():
        regime = int(visits.argmax())
        cause = "is explosive" if roots[regime] >= 1 else "is stable by itself, so moving between regimes is the cause"
        share = visits[regime] / visits.sum()
        sentences.append(f"On the way they spent {share:.0%} of the time in regime {regime}, which {cause}.")
    return sentences


def _explain_roots(roots: np.ndarray, growth: float, stable: bool, nobs: int) -> list[str]:
    """Say whether the variance explodes, and which roots are above 1, equal to 1 or too near 1 to tell."""
    sentences, switches = [], len(roots) > 1
    explosive = listed([str(j) for j in np.flatnonzero(roots >= 1)])
    if growth > 1:
        sentences.append(f"The variance of forecasts grows without limit, by a factor of {growth:.4g} a period.")
    if (roots == 1).all():
        where = " in every regime" if switches else ""
        sentences.append(f"There is a unit root{where}: shocks never die out, and paths wander without limit.")
    elif explosive and stable:
        sentences.append(f"Regime {explosive} has a root of 1 or more, but paths leave it soon enough.")
    elif explosive:
        where = f" in regime {explosive}" if switches else ""
        sentences.append(f"The largest root is 1 or more{where}.")
    if stable and (nobs * (1 - roots) < _NORMALISED_BIAS_5_PERCENT).all():
        subject = "Every regime" if switches else "The model"
        sentences.append(f"{subject} has a root too near 1 for this sample to rule out a unit root.")
    return sentences


def stability(fit: FittedModel, periods: int, paths: int, seed: int) -> Stability:
    """Check a fit's roots, and simulate paths from dates in its sample. `Fit.stability` describes the options."""
    periods = whole_number("periods", periods, 1, 100_000)
    paths = whole_number("paths", paths, 2, 10_000) // 2 * 2  # paths come in antithetic pairs
    fit.model.require("draw(key, location)", "A stability check")
    roots, growth = regime_roots(fit)

    observed = np.asarray(fit.sample.unweighted().y)[fit.sample.mask > 0]
    data_range = np.array([observed.min(0), observed.max(0)])
    record, seeds = Forecaster(fit.problem, fit.position, 1).record(), np.asarray(checked_seed(seed), np.uint32)
    simulated = divergences(fit.core, record, data_range, seeds, paths, np.asarray(periods))
    diverged = np.asarray(simulated.period) > 0

    stable = not (diverged.any() or growth >= 1 or (roots >= 1).all())
    sentences = [
        *_explain_paths(simulated, roots, periods),
        *_explain_roots(roots, growth, stable, fit.estimated.nobs),
        *exogeneity_note(fit.problem, "paths"),
    ]
    by_regime = pd.Series(roots, pd.RangeIndex(fit.model.k, name="regime"), name="largest root")
    return Stability(stable, by_regime, growth, float(diverged.mean()), " ".join(sentences))
