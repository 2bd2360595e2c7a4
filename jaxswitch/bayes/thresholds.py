"""The posterior over threshold models."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxswitch.bayes.posterior import Posterior, interval_of, shares_of, titled
from jaxswitch.bayes.stated import StatedBayesThreshold
from jaxswitch.core.bayes import thresholds
from jaxswitch.core.bayes.conjugate import draw_coefficients
from jaxswitch.core.bayes.splits import pilot, splits_of
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.means.regression import Regression
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.switching import Switching
from jaxswitch.data.terms import Lag
from jaxswitch.errors import InputError
from jaxswitch.report.text import listed, paragraph, position_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class SortedRegimes(NamedTuple):
    """Each draw's regimes in increasing order of z, as (draw, regime) arrays. Those that a draw lacks come last."""

    present: np.ndarray
    lower: np.ndarray  # the place of the regime's lower cut among the splits
    upper: np.ndarray
    orders: np.ndarray  # lag orders, or -1 where the regime is absent
    kept: np.ndarray  # (draw, regime, regressor): whether each term of the formula is included


class ThresholdParameters(NamedTuple):
    """Draws of the parameters, in the units of the data."""

    coefficients: np.ndarray  # (draw, regime, regressor): zero where a term is left out
    sigma: np.ndarray  # (draw, regime)
    thresholds: np.ndarray  # (draw, regime - 1): NaN where a draw has fewer regimes


class ThresholdPosterior(Posterior[StatedBayesThreshold]):
    """The posterior over threshold models, as returned by `BayesThreshold.fit`.

    Attributes:
        diagnostics: The R-hat and effective sample size of each monitored quantity that varies.
        candidates: The names of the candidate threshold variables.
        nobs: The number of observations used.
        thin: The number of steps between the draws that were kept.
    """

    sampler = thresholds

    def _space(self, columns: np.ndarray, z: np.ndarray) -> thresholds.ThresholdSpace:
        design, stated = self.problem.design, self.stated
        periods = {
            i: column.expression.periods
            for i, column in enumerate(design.regressors)
            if isinstance(column.expression, Lag) and column.expression.of == design.responses[0].expression
        }
        self._lags = sorted(periods, key=periods.__getitem__)
        self._predictors = [i for i, name in enumerate(self.names) if name != "Intercept" and i not in periods]
        self.candidates = [column.name for column in design.covariates]
        columns = np.column_stack([np.ones(len(z)), columns[:, [*self._predictors, *self._lags, -1]]])
        min_rows = self._min_rows
        self._splits = splits = splits_of(columns, z, min_rows)
        if stated.k > 1 and not splits.usable.any():
            raise InputError(f"No threshold on {listed(self.candidates, 'or')} leaves {min_rows} rows on each side.")
        return thresholds.space_of(
            splits,
            pilot(splits, stated.prior_sd),
            min_rows,
            max_regimes=stated.k,
            intercept="Intercept" in self.names,
            lags=len(self._lags),
            common_variance=stated.variance == "common",
        )

    def _sort_regimes(self) -> SortedRegimes:
        structure, top = self.states.structure, self._splits.rows.shape[1] - 1
        places = np.where(structure.active, structure.cuts, top)
        ranking = np.argsort(places, axis=1)
        lower, orders = (np.take_along_axis(a, ranking, 1) for a in (places, structure.orders))
        kept = np.ones((*ranking.shape, len(self.names)), bool)
        kept[..., self._predictors] = np.take_along_axis(structure.included, ranking[..., None], 1)
        kept[..., self._lags] = np.arange(len(self._lags)) < orders[..., None]
        present = lower < top
        upper = np.pad(lower[:, 1:], [(0, 0), (0, 1)], constant_values=top)
        return SortedRegimes(present, lower, upper, np.where(present, orders, -1), kept & present[..., None])

    @cached_property
    def layout(self) -> SortedRegimes:
        """Each draw's regimes, in increasing order of z."""
        return self._sort_regimes()

    @property
    def counts(self) -> np.ndarray:
        """Each draw's number of regimes."""
        return self.states.structure.active.sum(1)

    def _monitored(self) -> dict[str, Any]:
        layout = self._sort_regimes()  # not the cached one, since the chains may yet run again
        counts, z = self.counts, self.states.structure.z
        monitored = {
            "the number of regimes": counts,
            "the lowest threshold": self._splits.rows[z, layout.upper[:, 0]],
            "the lowest regime's order": layout.orders[:, 0],
            "the highest regime's order": layout.orders[np.arange(len(z)), counts - 1],
        }
        monitored |= {f"{name} as z": (z == i) & (counts > 1) for i, name in enumerate(self.candidates)}
        return monitored | {self.names[i]: layout.kept[..., i].any(1) for i in self._predictors}

    @cached_property
    def _parameters(self) -> ThresholdParameters:
        """Draw the parameters, which the sampler integrated out, from their posterior given each model."""
        present, lower, upper, _, kept = self.layout
        z, splits, space = self.states.structure.z[:, None], self._splits, self.space
        rng, power = np.random.default_rng([self.seed, 2**32]), float(self.stated.likelihood)
        slopes = [*self._predictors, *self._lags]
        kept = np.concatenate([present[..., None] & bool(space.intercept), kept[..., slopes]], axis=2)
        parts = []
        for block in np.array_split(np.arange(len(z)), len(z) // 500 + 1):
            high, low = (z[block], upper[block]), (z[block], lower[block])
            cross_products = power * (splits.cross_products[high] - splits.cross_products[low])
            rows = power * (splits.rows[high] - splits.rows[low])
            parts.append(draw_coefficients(cross_products, kept[block], rows, space.prior, space.common_variance, rng))
        standardised, sigma = map(np.concatenate, zip(*parts))

        coefficients = np.zeros((*present.shape, len(self.names)))
        coefficients[..., slopes] = standardised[..., 1:] * self.scales[-1] / self.scales[slopes]
        if space.intercept:
            intercept = self.centres[-1] + self.scales[-1] * standardised[..., 0] - coefficients @ self.centres[:-1]
            coefficients[..., self.names.index("Intercept")] = intercept * present
        # The likelihood is flat between the values of z on either side of a cut, so the threshold is uniform there.
        below = np.where(present, splits.below[z, lower], np.nan)[:, 1:]
        above = splits.above[z, lower][:, 1:]
        cuts = below + rng.random(below.shape) * (above - below)
        return ThresholdParameters(coefficients, sigma * self.scales[-1], cuts)

    def _models(self, chosen: np.ndarray) -> Switching:
        coefficients, sigma, cuts = (np.moveaxis(values[chosen], 0, -1) for values in self._parameters)
        z_indicators = np.eye(len(self.candidates))[:, self.states.structure.z[chosen]]
        regimes = ThresholdRegimes(np.nan_to_num(cuts, nan=np.inf), z_indicators)
        mean = Regression(
            coefficients, np.zeros((0, len(chosen))), np.zeros((1, 0, len(chosen))), (True,) * len(self.names)
        )
        return Switching(regimes, mean, Gaussian(np.log(sigma)))

    @property
    def draws(self) -> dict[str, np.ndarray]:
        """The draws as a dict of (chain, draw, ...) arrays, which ArviZ can open.

        "order", "sigma2" and each "b.<term>" have an entry for each regime, and "threshold" one fewer. "z" is a
        position among `candidates`. The others are "regimes", "prior_mean" and "log_evidence". What a draw lacks is
        NaN.
        """
        coefficients, sigma, cuts = self._parameters
        by_regime = {"order": self.layout.orders, "sigma2": sigma**2}
        by_regime |= {f"b.{name}": coefficients[..., i] for i, name in enumerate(self.names)}
        draws = {name: np.where(self.layout.present, values, np.nan) for name, values in by_regime.items()}
        draws |= {
            "threshold": cuts,
            "regimes": self.counts,
            "z": np.where(self.counts > 1, self.states.structure.z, np.nan),
            "prior_mean": self.states.poisson_mean,
            "log_evidence": self.states.loglik - self.nobs * np.log(self.scales[-1]),
        }
        return {name: self.by_chain(values) for name, values in draws.items()}

    @property
    def regimes(self) -> pd.Series:
        """The posterior probability of each number of regimes. One regime is the linear model."""
        return shares_of(self.counts - 1, range(1, self.stated.k + 1), "regimes")

    @property
    def delays(self) -> pd.Series:
        """The posterior probability that each candidate is the threshold variable, given more than one regime."""
        return shares_of(self.states.structure.z[self.counts > 1], self.candidates, "z")

    @property
    def inclusion(self) -> pd.Series:
        """The posterior probability that each term enters at least one regime."""
        shares = pd.Series(self.layout.kept.any(1).mean(0), pd.Index(self.names, name="term"), name="probability")
        return shares.drop("Intercept", errors="ignore")

    @cached_property
    def models(self) -> pd.DataFrame:
        """Every model that was drawn, with its posterior probability, the likeliest first.

        A row gives the number of regimes, the threshold variable, and each regime's lag order and exogenous variables.
        """
        layout, z = self.layout, np.where(self.counts > 1, self.states.structure.z, -1)
        predictors = layout.kept[..., self._predictors].reshape(len(z), -1)
        keys = np.column_stack([z, layout.orders, predictors])
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True, axis=0)

        def row(draw: int) -> dict[str, Any]:
            kept = layout.kept[draw, layout.present[draw]]
            return {
                "regimes": len(kept),
                "z": self.candidates[z[draw]] if len(kept) > 1 else "",
                "orders": tuple(layout.orders[draw, : len(kept)].tolist()),
                "predictors": tuple(tuple(self.names[i] for i in self._predictors if flags[i]) for flags in kept),
            }

        ranking = np.argsort(-counts, kind="stable")
        return pd.DataFrame(map(row, firsts[ranking])).assign(probability=counts[ranking] / len(z))

    def given(self, k: int | None = None, z: str | None = None) -> tuple[np.ndarray, int, str]:
        """Select the draws that have `k` regimes and the threshold variable `z`.

        Args:
            k: The number of regimes, by default the likeliest.
            z: The threshold variable, by default the likeliest given `k`.

        Returns:
            A mask of those draws, and the `k` and `z` that were used.
        """
        if k is None:
            k = int(np.bincount(self.counts).argmax())
        chosen, drawn_z = self.counts == k, self.states.structure.z
        position = position_of(z, self.candidates, "z") if z else np.bincount(drawn_z[chosen], minlength=1).argmax()
        if k != 1:
            chosen = chosen & (drawn_z == position)
        if not chosen.any():
            raise InputError(f"No draw has {k} regimes set by {z}." if z else f"No draw has {k} regimes.")
        return chosen, k, self.candidates[position]

    def orders(self, k: int | None = None, z: str | None = None) -> pd.DataFrame:
        """The posterior distribution of each regime's lag order, given `k` and `z`.

        Args:
            k: The number of regimes, by default the likeliest.
            z: The threshold variable, by default the likeliest given `k`.

        Returns:
            Probabilities, with a row for each regime and a column for each order.
        """
        chosen, k, _ = self.given(k, z)
        shares = [shares_of(drawn, range(len(self._lags) + 1), "order") for drawn in self.layout.orders[chosen, :k].T]
        return pd.DataFrame(shares, pd.RangeIndex(k, name="regime"))

    def thresholds(self, k: int | None = None, z: str | None = None, level: float = 0.9) -> pd.DataFrame:
        """Summarise the posterior of each threshold, given `k` and `z`.

        Args:
            k: The number of regimes, by default the likeliest.
            z: The threshold variable, by default the likeliest given `k`.
            level: The probability of the equal-tailed credible intervals.

        Returns:
            A row for each threshold, with the columns mean, sd, lower, median and upper.
        """
        chosen, k, _ = self.given(k, z)
        rows = [interval_of(drawn, level) for drawn in self._parameters.thresholds[chosen, : k - 1].T]
        return pd.DataFrame(rows, pd.RangeIndex(k - 1, name="threshold"))

    def coefficients(self, k: int | None = None, z: str | None = None, level: float = 0.9) -> pd.DataFrame:
        """Summarise the posterior of each regime's coefficients and error variance, given `k` and `z`.

        A coefficient counts as zero in the draws that leave its term out.

        Args:
            k: The number of regimes, by default the likeliest.
            z: The threshold variable, by default the likeliest given `k`.
            level: The probability of the equal-tailed credible intervals.

        Returns:
            A row for each regime and term, with the probability that the term enters that regime, and the columns
            mean, sd, lower, median and upper.
        """
        chosen, k, _ = self.given(k, z)
        coefficients, sigma, _ = self._parameters
        rows = {}
        for j in range(k):
            for name, drawn in [*zip(self.names, coefficients[chosen, j].T), ("sigma2", sigma[chosen, j] ** 2)]:
                rows[j, name] = {"probability": np.mean(drawn != 0)} | interval_of(drawn, level)
        return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["regime", "term"]))

    def _likeliest_models(self) -> pd.DataFrame:
        """The five likeliest models, as the summary shows them."""
        best = self.models.head(5)
        columns: dict[str, Any] = {"z": best["z"]}
        if self._lags:
            columns["orders"] = [" | ".join(map(str, orders)) for orders in best["orders"]]
        if self._predictors:
            columns["predictors"] = [
                " | ".join(", ".join(names) or "none" for names in by_regime) for by_regime in best["predictors"]
            ]
        columns["probability"] = best["probability"]
        return pd.DataFrame(columns).set_axis(pd.Index(best["regimes"]))

    def _sections(self) -> list[str]:
        _, k, z = self.given()
        mode = f"{k} regimes set by {z}" if k > 1 else "one regime"
        switch = f"The probability of a switch is {1 - self.regimes[1]:.3f}. Most likely: {mode}."
        sections = [paragraph(switch), titled("Number of regimes", self.regimes)]
        if len(self.candidates) > 1:
            sections.append(titled("What sets the regime, if there is a switch", self.delays))
        sections += [titled("Likeliest models", self._likeliest_models()), titled("In some regime", self.inclusion)]
        if k > 1:
            sections.append(titled(f"Given {mode}, with 90% intervals", self.thresholds()))
        coefficients = self.coefficients().drop(columns="median").query("probability >= 0.05")
        return [*sections, titled(f"Given {mode}: terms with a probability of 0.05 or more", coefficients)]

    def plot(self, ax: "Axes | None" = None, *, z: str | None = None) -> "Axes":
        """Plot the posterior probability of a threshold at each value of a threshold variable.

        Args:
            ax: The matplotlib axes to draw on, by default new ones.
            z: The threshold variable, by default the likeliest.

        Returns:
            The axes.
        """
        from jaxswitch.bayes.plots import plot_locations

        name = z or str(self.delays.fillna(0).idxmax())
        position = position_of(name, self.candidates, "z")
        cuts = self._parameters.thresholds[self.states.structure.z == position]
        observed = self.problem.arrays.z[:, position, 0]
        return plot_locations(ax, cuts[np.isfinite(cuts)], len(self.counts), observed, name, "threshold")
