"""The posterior over product-basis splines."""

import functools
import math
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxswitch.bayes.posterior import Posterior, interval_of, shares_of, titled
from jaxswitch.bayes.stated import StatedBayesSplines
from jaxswitch.core.bayes import splines
from jaxswitch.core.bayes.conjugate import draw_coefficients
from jaxswitch.core.bayes.splits import pilot, splits_of
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.means.splines import ABSENT, Splines, factors
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.batching import padded_length
from jaxswitch.errors import fraction
from jaxswitch.report.text import Picture, position_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# `effect` thins the rows and the draws to at most these numbers.
_EFFECT_ROWS, _EFFECT_DRAWS = 300, 1000


class SplineParameters(NamedTuple):
    """Draws of the parameters, in the units of the data."""

    level: np.ndarray  # (draw,): the intercept
    weights: np.ndarray  # (draw, basis): the coefficients of the bases
    knot: np.ndarray  # (draw, basis, factor)
    sigma: np.ndarray  # (draw,)


class SplinePosterior(Posterior[StatedBayesSplines]):
    """The posterior over regression splines, as returned by `BayesSplines.fit`.

    Attributes:
        diagnostics: The R-hat and effective sample size of each monitored quantity that varies.
        variables: The names of the candidate variables.
        nobs: The number of observations used.
        thin: The number of steps between the draws that were kept.
    """

    sampler = splines

    def _space(self, columns: np.ndarray, z: np.ndarray) -> splines.SplineSpace:
        stated, rows = self.stated, len(columns)
        self._columns = np.flatnonzero(np.array(self.names) != "Intercept")
        self.variables, x = [self.names[i] for i in self._columns], columns[:, self._columns]
        prior = pilot(splits_of(columns, x, math.ceil(0.15 * rows)), stated.prior_sd)[0]
        knot_levels = (np.arange(stated.knots) + 0.5) / stated.knots * (1 - 2 * stated.trim) + stated.trim
        # Pad to the whole problem's length, so that the windows of a backtest share one compiled program.
        padded = np.zeros((padded_length(self.problem.length), x.shape[1] + 2))
        padded[:rows] = np.column_stack([columns[:, -1], np.ones(rows), x])
        return splines.SplineSpace(
            y=padded[:, 0],
            x=padded[:, 2:].T,
            mask=padded[:, 1],
            knots=np.quantile(x, knot_levels, axis=0).T,
            min_rows=np.asarray(self._min_rows),
            prior=prior,
            bases=stated.bases,
            degree=min(stated.degree, x.shape[1]),
        )

    def _uses(self) -> np.ndarray:
        """A (draw, basis, factor, variable) mask of the variable that each factor of an active basis uses."""
        variable, kind, _ = self.states.bases
        present = self.states.active[..., None] & (kind != ABSENT)
        return present[..., None] & (variable[..., None] == range(len(self.variables)))

    def _monitored(self) -> dict[str, np.ndarray]:
        uses: Any = self._uses().any(2)
        monitored = {"the number of bases": self.states.active.sum(1), "interactions": (uses.sum(2) > 1).any(1)}
        return monitored | dict(zip(self.variables, uses.any(1).T))

    @cached_property
    def _parameters(self) -> SplineParameters:
        """Draw the parameters, which the sampler integrated out, from their posterior given each set of bases."""
        states = self.states
        variable, kind, knot = states.bases
        rng, power = np.random.default_rng([self.seed, 2**32]), float(self.stated.likelihood)
        rows = np.full((len(kind), 1), power * (self.nobs - 1))
        standardised, sigma = draw_coefficients(
            power * states.cross_products[:, None], states.active[:, None], rows, self.space.prior, True, rng
        )
        basis_means, basis_sds = states.units[..., 0], states.units[..., 1]
        weights = self.scales[-1] * standardised[:, 0] / basis_sds
        sigma = self.scales[-1] * sigma[:, 0]
        mean_of_y = self.centres[-1] + sigma * rng.normal(size=len(sigma)) / self.nobs**0.5
        level = mean_of_y - (weights * basis_means).sum(1)
        centres, scales = (values[self._columns][variable] for values in (self.centres, self.scales))
        knot = centres + scales * np.where(kind == 0, 0, self.space.knots[variable, knot])
        return SplineParameters(level, weights / np.where(kind == ABSENT, 1, scales).prod(2), knot, sigma)

    def _models(self, chosen: np.ndarray) -> Switching:
        count, bases = len(chosen), self.states.bases
        fields = self._parameters._asdict() | {"variable": self._columns[bases.variable], "kind": bases.kind}
        fields = {name: np.moveaxis(values[chosen], 0, -1) for name, values in fields.items()}
        family = Gaussian(np.log(fields.pop("sigma"))[None])
        empty = np.zeros((1, 0, count))
        ends = np.repeat(np.array([self.x.min(0), self.x.max(0)])[..., None], count, axis=2)
        mean = Splines(empty, empty[0], empty, (), ends=ends, **fields)
        return Switching(ThresholdRegimes(empty[0], empty[0]), mean, family)

    @property
    def draws(self) -> dict[str, np.ndarray]:
        """The draws as a dict of (chain, draw) arrays, which ArviZ can open.

        "bases" is the number of bases, and each "uses.<variable>" the number that use the variable. The others are
        "sigma2", "prior_mean" and "log_evidence".
        """
        states, uses = self.states, self._uses().sum((1, 2))
        draws = {"bases": states.active.sum(1), "sigma2": self._parameters.sigma**2, "prior_mean": states.poisson_mean}
        draws |= {f"uses.{name}": uses[:, i] for i, name in enumerate(self.variables)}
        draws["log_evidence"] = states.loglik - (self.nobs - 1) * np.log(self.scales[-1])
        return {name: self.by_chain(values) for name, values in draws.items()}

    @property
    def sizes(self) -> pd.Series:
        """The posterior probability of each number of bases."""
        return shares_of(self.states.active.sum(1), range(self.stated.bases + 1), "bases")

    @property
    def inclusion(self) -> pd.Series:
        """The posterior probability that each variable enters at least one basis."""
        return pd.Series(self._uses().any((1, 2)).mean(0), pd.Index(self.variables, name="term"), name="probability")

    @cached_property
    def terms(self) -> pd.Series:
        """The posterior probability of each main effect and each interaction, the likeliest first."""
        # The set of variables in each basis, as the bits of an integer.
        sets = (self._uses().any(2) @ (1 << np.arange(len(self.variables)))).tolist()
        counts = Counter(bits for draw in sets for bits in set(draw) - {0}).most_common()
        names = [":".join(name for i, name in enumerate(self.variables) if bits >> i & 1) for bits, _ in counts]
        return pd.Series([count / len(sets) for _, count in counts], pd.Index(names, name="term"), float, "probability")

    def _hinges(self) -> np.ndarray:
        """A (variable, draw, basis, factor) mask of the factors that are hinges of each variable."""
        return np.moveaxis(self._uses(), 3, 0) & (self.states.bases.kind != 0)

    def knots(self, level: float = 0.9) -> pd.DataFrame:
        """The posterior probability that each variable's effect has a knot, and where its knots then lie.

        Args:
            level: The share of a variable's drawn knots that lie between the columns lower and upper.

        Returns:
            A row for each variable that has a knot in some draw, with the columns probability, lower, median and upper.
        """
        hinges = {name: mask for name, mask in zip(self.variables, self._hinges()) if mask.any()}
        rows = [
            {"probability": mask.any((1, 2)).mean()} | interval_of(self._parameters.knot[mask], level)
            for mask in hinges.values()
        ]
        return pd.DataFrame(rows, pd.Index(list(hinges), name="term"), ["probability", "lower", "median", "upper"])

    def _position(self, variable: str | None) -> int:
        """The position of a variable, by default that of the one most likely to enter."""
        return position_of(variable or str(self.inclusion.idxmax()), self.variables, "variable")

    def effect(
        self, variable: str | None = None, *, at: dict[str, float] | None = None, level: float = 0.9
    ) -> pd.DataFrame:
        """The partial dependence of the mean response on one variable, with a pointwise credible band.

        Args:
            variable: The variable, by default the one most likely to enter.
            at: Values at which to hold other variables, by name. The rest are averaged over the sample.
            level: The probability of the band.

        Returns:
            The columns mean, lower and upper, at 101 evenly spaced values over the variable's observed range.
        """
        position, level = self._position(variable), fraction("level", level)
        x = self.x[:: self.nobs // _EFFECT_ROWS + 1, self._columns].T.copy()
        for name, value in (at or {}).items():
            x[position_of(name, self.variables, "at")] = value
        observed = self.x[:, self._columns[position]]
        grid = np.linspace(observed.min(), observed.max(), 101)

        parameters, bases = self._parameters, self.states.bases
        kept = slice(None, None, len(parameters.level) // _EFFECT_DRAWS + 1)
        draw, basis = np.nonzero(self.states.active[kept])
        used, kind, knot = (a[kept][draw, basis, :, None] for a in (bases.variable, bases.kind, parameters.knot))
        # A basis is its factor in this variable times its other factors, which can be averaged separately.
        other_factors = np.where(used == position, 1, factors(x[used[..., 0]], kind, knot)).prod(1).mean(1)
        on_grid = np.where(used == position, factors(grid, kind, knot), 1).prod(1)
        curves = np.repeat(parameters.level[kept, None], len(grid), axis=1)
        np.add.at(curves, draw, (parameters.weights[kept][draw, basis] * other_factors)[:, None] * on_grid)
        lower, upper = np.quantile(curves, [0.5 - level / 2, 0.5 + level / 2], axis=0)
        return pd.DataFrame(
            {"mean": curves.mean(0), "lower": lower, "upper": upper}, pd.Index(grid, name=self.variables[position])
        )

    @property
    def notes(self) -> list[str]:
        """The remarks shown in the summary, such as poor convergence or draws that reach the limit on bases."""
        notes = super().notes
        if self.stated.likelihood and self.sizes.iloc[-1] > 0.05:
            notes.append(f"The draws often reach {self.stated.bases} bases, the limit: raise bases.")
        return notes

    def _sections(self) -> list[str]:
        sizes, sigma = self.sizes, interval_of(self._parameters.sigma)
        head = (
            f"Bases: {sizes @ sizes.index:.1f} on average   "
            f"Error sd: {sigma['median']:.4g} (90%: {sigma['lower']:.4g} to {sigma['upper']:.4g})"
        )
        return [
            head,
            titled("Enters at all", self.inclusion),
            titled("Effects and interactions with a probability of 0.05 or more", self.terms[self.terms >= 0.05]),
            titled("Bends, with the range of 90% of the knots", self.knots().query("probability >= 0.05")),
        ]

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        variable: str | None = None,
        at: dict[str, float] | None = None,
        level: float = 0.9,
    ) -> "Axes":
        """Plot the `effect` of a variable with its credible band.

        Args:
            ax: The matplotlib axes to draw on, by default new ones.
            variable: The variable, by default the one most likely to enter.
            at: Values at which to hold other variables, by name. The rest are averaged over the sample.
            level: The probability of the band.

        Returns:
            The axes.
        """
        from jaxswitch.bayes.plots import plot_effect

        observed = self.x[:, self._columns[self._position(variable)]]
        effect = self.effect(variable, at=at, level=level)
        return plot_effect(ax, effect, observed, self.problem.design.responses[0].name, level)

    def plot_knots(self, ax: "Axes | None" = None, *, variable: str | None = None) -> "Axes":
        """Plot the posterior probability of a knot at each value of a variable.

        Args:
            ax: The matplotlib axes to draw on, by default new ones.
            variable: The variable, by default the one most likely to enter.

        Returns:
            The axes.
        """
        from jaxswitch.bayes.plots import plot_locations

        position, knots = self._position(variable), self._parameters.knot
        observed, name = self.x[:, self._columns[position]], self.variables[position]
        return plot_locations(ax, knots[self._hinges()[position]], len(knots), observed, name, "knot")

    def _pictures(self) -> Iterator[Picture]:
        for name in self.inclusion.index[self.inclusion >= 0.5]:
            yield Picture(f"The effect of {name}", functools.partial(self.plot, variable=name))
