"""The posterior over threshold models."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxswitch.bayes.posterior import Posterior, interval_of, shares_of, titled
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


class Layout(NamedTuple):
    """(draw, regime) arrays, with regimes in the order of z. Those that a draw lacks come last."""

    present: np.ndarray
    lower: np.ndarray  # places among the splits
    upper: np.ndarray
    orders: np.ndarray
    kept: np.ndarray  # (..., regressor), as in the formula


class ThresholdPosterior(Posterior):
    """What `BayesThreshold.fit` gives."""

    sampler = thresholds

    def _space(self, columns: np.ndarray, z: np.ndarray) -> thresholds.Space:
        design, stated, has_intercept = self.problem.design, self.stated, "Intercept" in self.names
        periods = {
            i: column.expression.periods
            for i, column in enumerate(design.regressors)
            if isinstance(column.expression, Lag) and column.expression.of == design.responses[0].expression
        }
        self._lags = sorted(periods, key=periods.__getitem__)
        self._predictors = [i for i, name in enumerate(self.names) if name != "Intercept" and i not in periods]
        self.candidates = [column.name for column in design.covariates]
        columns = np.column_stack([np.ones(len(z)), columns[:, [*self._predictors, *self._lags, -1]]])
        least = self._least_rows
        self._splits = splits = splits_of(columns, z, least)
        if stated.k > 1 and not splits.usable.any():
            raise InputError(f"No threshold on {listed(self.candidates, 'or')} leaves {least} rows on each side.")
        options = has_intercept, len(self._lags), stated.variance == "common"
        return thresholds.space_of(splits, pilot(splits, stated.prior_sd), least, stated.k, *options)

    def _layout(self) -> Layout:
        choice, top = self.states.choice, self._splits.rows.shape[1] - 1
        places = np.where(choice.active, choice.cuts, top)
        order = np.argsort(places, axis=1)
        lower, orders = (np.take_along_axis(a, order, 1) for a in (places, choice.orders))
        kept = np.ones((*order.shape, len(self.names)), bool)
        kept[..., self._predictors] = np.take_along_axis(choice.included, order[..., None], 1)
        kept[..., self._lags] = np.arange(len(self._lags)) < orders[..., None]
        present, upper = lower < top, np.pad(lower[:, 1:], [(0, 0), (0, 1)], constant_values=top)
        return Layout(present, lower, upper, np.where(present, orders, -1), kept & present[..., None])

    layout = cached_property(_layout)

    @property
    def counts(self) -> np.ndarray:
        """Each draw's number of regimes."""
        return self.states.choice.active.sum(1)

    def _watched(self) -> dict[str, Any]:
        layout, counts, z = self._layout(), self.counts, self.states.choice.z
        watched = {
            "the number of regimes": counts,
            "the lowest threshold": self._splits.rows[z, layout.upper[:, 0]],
            "the lowest regime's order": layout.orders[:, 0],
            "the highest regime's order": layout.orders[np.arange(len(z)), counts - 1],
        }
        watched |= {f"{name} as z": (z == i) & (counts > 1) for i, name in enumerate(self.candidates)}
        return watched | {self.names[i]: layout.kept[..., i].any(1) for i in self._predictors}

    @cached_property
    def _parameters(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By draw and regime, in the user's units: the coefficients, standard deviations and thresholds."""
        (present, lower, upper, _, kept), z, splits = self.layout, self.states.choice.z[:, None], self._splits
        rng, inner, parts = np.random.default_rng([self.seed, 2**32]), [*self._predictors, *self._lags], []
        kept = np.concatenate([present[..., None] & bool(self.space.intercept), kept[..., inner]], axis=2)
        for own in np.array_split(np.arange(len(z)), len(z) // 500 + 1):
            products, rows = (a[z[own], upper[own]] - a[z[own], lower[own]] for a in (splits.products, splits.rows))
            seen = float(self.stated.likelihood)
            parts.append(
                draw_coefficients(seen * products, kept[own], seen * rows, self.space.prior, self.space.common, rng)
            )
        drawn, sigma = map(np.concatenate, zip(*parts))
        coefficients = np.zeros((*present.shape, len(self.names)))
        coefficients[..., inner] = drawn[..., 1:] * self.spreads[-1] / self.spreads[inner]
        if self.space.intercept:
            level = self.centres[-1] + self.spreads[-1] * drawn[..., 0] - coefficients @ self.centres[:-1]
            coefficients[..., self.names.index("Intercept")] = level * present
        cuts = np.where(present, splits.below[z, lower], np.nan)[:, 1:]
        return (
            coefficients,
            sigma * self.spreads[-1],
            cuts + rng.random(cuts.shape) * (splits.above[z, lower][:, 1:] - cuts),
        )

    def _models(self, chosen: np.ndarray) -> Switching:
        coefficients, sigma, cuts = (np.moveaxis(values[chosen], 0, -1) for values in self._parameters)
        rule = ThresholdRegimes(
            np.nan_to_num(cuts, nan=np.inf), np.eye(len(self.candidates))[:, self.states.choice.z[chosen]]
        )
        mean = Regression(
            coefficients, np.zeros((0, len(chosen))), np.zeros((1, 0, len(chosen))), (True,) * len(self.names)
        )
        return Switching(rule, mean, Gaussian(np.log(sigma)))

    @property
    def draws(self) -> dict[str, np.ndarray]:
        """(chain, draw, ...) arrays, as ArviZ takes them. What a draw lacks is NaN, and `z` is a position."""
        (coefficients, sigma, cuts), present = self._parameters, self.layout.present
        by_regime = {"order": self.layout.orders, "sigma2": sigma**2} | dict(
            zip(self.names, np.moveaxis(coefficients, 2, 0))
        )
        found = {f"{'b.' * (name in self.names)}{name}": np.where(present, v, np.nan) for name, v in by_regime.items()}
        found |= {
            "threshold": cuts,
            "regimes": self.counts,
            "z": np.where(self.counts > 1, self.states.choice.z, np.nan),
        }
        found |= {
            "prior_mean": self.states.mean,
            "log_evidence": self.states.loglik - self.nobs * np.log(self.spreads[-1]),
        }
        return {name: self.by_chain(values) for name, values in found.items()}

    @property
    def regimes(self) -> pd.Series:
        """The probability of each number of regimes."""
        return shares_of(self.counts - 1, range(1, self.stated.k + 1), "regimes")

    @property
    def delays(self) -> pd.Series:
        """The probability that each candidate sets the regime, if there is more than one regime."""
        return shares_of(self.states.choice.z[self.counts > 1], self.candidates, "z")

    @property
    def inclusion(self) -> pd.Series:
        """The probability that each term is in some regime."""
        shares = pd.Series(self.layout.kept.any(1).mean(0), pd.Index(self.names, name="term"), name="probability")
        return shares.drop("Intercept", errors="ignore")

    @cached_property
    def models(self) -> pd.DataFrame:
        """Every model that was drawn, the likeliest first. Orders and predictors are by regime."""
        layout, z = self.layout, np.where(self.counts > 1, self.states.choice.z, -1)
        predictors = layout.kept[..., self._predictors].reshape(len(z), -1)
        _, firsts, counts = np.unique(np.column_stack([z, layout.orders, predictors]), True, False, True, axis=0)

        def row(draw: int) -> dict[str, Any]:
            own = layout.kept[draw, layout.present[draw]]
            return {
                "regimes": len(own),
                "z": self.candidates[z[draw]] if len(own) > 1 else "",
                "orders": tuple(layout.orders[draw, : len(own)].tolist()),
                "predictors": tuple(tuple(self.names[i] for i in self._predictors if flags[i]) for flags in own),
            }

        order = np.argsort(-counts, kind="stable")
        return pd.DataFrame(map(row, firsts[order])).assign(probability=counts[order] / len(z))

    def given(self, k: int | None = None, z: str | None = None) -> tuple[np.ndarray, int, str]:
        """The draws with so many regimes and this z, by default the likeliest; and those two."""
        chosen = self.counts == (k := int(np.bincount(self.counts).argmax()) if k is None else k)
        drawn = self.states.choice.z
        position = position_of(z, self.candidates, "z") if z else np.bincount(drawn[chosen], minlength=1).argmax()
        if not (chosen := chosen & ((drawn == position) | (k == 1))).any():
            raise InputError(f"No draw has {k} regimes{f' set by {z}' * bool(z)}.")
        return chosen, k, self.candidates[position]

    def orders(self, k: int | None = None, z: str | None = None) -> pd.DataFrame:
        """The probability of each regime's lag order, given `k` and `z`."""
        chosen, k, _ = self.given(k, z)
        shares = [shares_of(own, range(len(self._lags) + 1), "order") for own in self.layout.orders[chosen, :k].T]
        return pd.DataFrame(shares, pd.RangeIndex(k, name="regime"))

    def thresholds(self, k: int | None = None, z: str | None = None, level: float = 0.9) -> pd.DataFrame:
        """Given `k` and `z`."""
        chosen, k, _ = self.given(k, z)
        rows = [interval_of(own, level) for own in self._parameters[2][chosen, : k - 1].T]
        return pd.DataFrame(rows, pd.RangeIndex(k - 1, name="threshold"))

    def coefficients(self, k: int | None = None, z: str | None = None, level: float = 0.9) -> pd.DataFrame:
        """Given `k` and `z`: the probability that each is in its regime, and its law, with zero where it is not."""
        (chosen, k, _), (values, sigma, _), rows = self.given(k, z), self._parameters, {}
        for j in range(k):
            for name, own in [*zip(self.names, values[chosen, j].T), ("sigma2", sigma[chosen, j] ** 2)]:
                rows[j, name] = {"probability": np.mean(own != 0)} | interval_of(own, level)
        return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["regime", "term"]))

    def _sections(self) -> list[str]:
        _, k, z = self.given()
        best, where = self.models.head(5), f"{k} regimes set by {z}" if k > 1 else "one regime"
        shown = pd.DataFrame(
            {
                "z": best["z"],
                "orders": [" | ".join(map(str, own)) for own in best["orders"]],
                "predictors": [" | ".join(", ".join(names) or "none" for names in own) for own in best["predictors"]],
                "probability": best["probability"],
            }
        ).set_axis(pd.Index(best["regimes"]))
        unused = ["orders"] * (not self._lags) + ["predictors"] * (not self._predictors)
        coefficients = self.coefficients().drop(columns="median").query("probability >= 0.05")
        switch = f"The probability of a switch is {1 - self.regimes[1]:.3f}. Most likely: {where}."
        sections = [paragraph(switch), titled("Number of regimes", self.regimes)]
        sections += [titled("What sets the regime, if there is a switch", self.delays)] * (len(self.candidates) > 1)
        sections += [titled("Likeliest models", shown.drop(columns=unused)), titled("In some regime", self.inclusion)]
        sections += [titled(f"Given {where}, with 90% intervals", self.thresholds())] * (k > 1)
        return [*sections, titled(f"Given {where}: terms with a probability of 0.05 or more", coefficients)]

    def plot(self, ax: "Axes | None" = None, *, z: str | None = None) -> "Axes":
        """The probability of a threshold at each value of `z`, by default the likeliest."""
        from jaxswitch.bayes.plots import plot_places

        name = z or str(self.delays.fillna(0).idxmax())
        position = position_of(name, self.candidates, "z")
        cuts = self._parameters[2][self.states.choice.z == position]
        seen = self.problem.arrays.z[:, position, 0]
        return plot_places(ax, cuts[np.isfinite(cuts)], len(self.counts), seen, name, "threshold")
