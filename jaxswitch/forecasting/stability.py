"""Whether a fitted model's paths stay near its data, and if not, when and why they leave."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxswitch.core.forecasting.impulses import FAR, escapes
from jaxswitch.errors import whole_number
from jaxswitch.estimation.fitted import FittedModel
from jaxswitch.estimation.problem import checked_seed
from jaxswitch.forecasting.lags import companions, largest_roots, own_lags
from jaxswitch.forecasting.origin import Forecaster
from jaxswitch.inference.tester import fixed_series_note
from jaxswitch.report.text import Summarised, Text, frame_table, listed, paragraph, sections

_LARGEST_OPERATOR = 1500
_ROUNDING = 1e-7  # an exact unit root is found only to this
_DICKEY_FULLER_5_PERCENT = 14.1  # of T (1 - root), with an intercept


@dataclass(frozen=True, repr=False, eq=False)
class Stability(Summarised):
    stable: bool
    roots: pd.Series  # each regime's largest, were it to last; NaN where y is not linear in its lags
    variance_growth: float  # a period, in the long run; NaN unless the regime's odds are constant
    diverged: float  # the share of simulated paths
    explanation: str

    def summary(self) -> Text:
        head = "Stable" if self.stable else "Not stable"
        return sections([head, frame_table(self.roots.to_frame(), 4), paragraph(self.explanation)])


def _variance_growth(fit: FittedModel, matrices: np.ndarray) -> float:
    """The spectral radius of the map of second moments, which is below 1 just if they converge."""
    steps, regimes = companions(matrices), fit.core.regimes
    if regimes.uses_z or regimes.ages > 1 or len(steps) * steps.shape[1] ** 2 > _LARGEST_OPERATOR:
        return np.nan
    moves = fit.transition_matrix.to_numpy()
    operator = np.block([[chance * np.kron(step, step) for chance in into] for step, into in zip(steps, moves.T)])
    return float(np.abs(np.linalg.eigvals(operator)).max())


def regime_roots(fit: FittedModel) -> tuple[np.ndarray, float]:
    """Each regime's largest root, and the growth of the variance."""
    k, ar = fit.model.k, np.asarray(fit.natural.ar)
    systems = [own_lags(fit).matrices(np.asarray(fit.natural.coefficients)), np.resize(ar, (k, ar.shape[1], 1, 1))]
    roots = np.max([largest_roots(matrices) for matrices in systems], axis=0)
    if roots.any() and not (fit.core.family.affine and fit.feedback.is_linear):
        return np.full(k, np.nan), np.nan
    growth = np.max([_variance_growth(fit, matrices) for matrices in systems])
    roots, growth = (np.where(np.abs(each - 1) < _ROUNDING, 1.0, each) for each in (roots, growth))
    return roots, float(growth)


def stability(fit: FittedModel, periods: int, paths: int, seed: int) -> Stability:
    periods, paths = whole_number("periods", periods, 1, 100_000), whole_number("paths", paths, 2, 10_000) // 2 * 2
    fit.model.require("draw(key, location)", "A stability check")
    k, (roots, growth) = fit.model.k, regime_roots(fit)
    seen = np.asarray(fit.sample.unweighted().y)[fit.sample.mask > 0]
    ends = np.array([seen.min(0), seen.max(0)])
    record, seeds = Forecaster(fit.problem, fit.position, 1).record(), np.asarray(checked_seed(seed), np.uint32)
    found = escapes(fit.core, record, ends, seeds, paths, np.asarray(periods))
    gone, explosive = np.asarray(found.period) > 0, listed([str(j) for j in np.flatnonzero(roots >= 1)])
    said = [f"None of {paths} paths of {periods:,} periods diverged."]
    if gone.any():
        visits, upward = found.visits[:, gone].sum(1), np.mean(found.side[gone] > 0)
        side = "upwards" if upward > 0.9 else "downwards" if upward < 0.1 else "in both directions"
        said = [
            f"{gone.sum()} of {paths} paths passed {FAR:g} times the range of the data within {periods:,} periods, "
            f"{side}: the first after {found.period[gone].min()}, half by {np.median(found.period[gone]):.0f}."
        ]
        if np.isnan(roots).any():
            said.append(
                "The response is not linear in its lags: large values feed on themselves, or leave a term undefined."
            )
        elif k > 1 and visits.any():
            main = int(visits.argmax())
            why = "is explosive" if roots[main] >= 1 else "is stable by itself, so moving between regimes is the cause"
            said.append(
                f"On the way they spent {visits[main] / visits.sum():.0%} of the time in regime {main}, which {why}."
            )
    if growth > 1:
        said.append(f"The variance of forecasts grows without limit, by a factor of {growth:.4g} a period.")
    stable = not (gone.any() or growth >= 1 or (roots >= 1).all())
    if (roots == 1).all():
        said.append(
            f"There is a unit root{' in every regime' * (k > 1)}: shocks never die out, and paths wander without limit."
        )
    elif explosive and stable:
        said.append(f"Regime {explosive} has a root of 1 or more, but paths leave it soon enough.")
    elif explosive:
        said.append(f"The largest root is 1 or more{f' in regime {explosive}' * (k > 1)}.")
    if stable and (fit.estimated.nobs * (1 - roots) < _DICKEY_FULLER_5_PERCENT).all():
        said.append(
            f"{'Every regime' if k > 1 else 'The model'} has a root too near 1 for this sample to rule out a unit root."
        )
    said += fixed_series_note(fit.problem, "paths")
    by_regime = pd.Series(roots, pd.RangeIndex(k, name="regime"), name="largest root")
    return Stability(stable, by_regime, growth, float(gone.mean()), " ".join(said))
