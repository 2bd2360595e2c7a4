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

_AVERAGED_ROWS = 300


class Drawn(NamedTuple):
    """By draw, in the user's units."""

    level: np.ndarray
    weights: np.ndarray  # (draw, basis)
    knot: np.ndarray  # (draw, basis, factor)
    sigma: np.ndarray


class SplinePosterior(Posterior):
    """What `BayesSplines.fit` gives."""

    sampler = splines

    def _space(self, columns: np.ndarray, z: np.ndarray) -> splines.Space:
        stated, rows = self.stated, len(columns)
        self._columns = np.flatnonzero(np.array(self.names) != "Intercept")
        self.variables, x = [self.names[i] for i in self._columns], columns[:, self._columns]
        prior = pilot(splits_of(columns, x, math.ceil(0.15 * rows)), stated.prior_sd)[0]
        knots = np.quantile(
            x, (np.arange(stated.knots) + 0.5) / stated.knots * (1 - 2 * stated.trim) + stated.trim, axis=0
        )
        # The whole problem's length, so that the windows of a backtest share one program.
        padded = np.zeros((padded_length(self.problem.length), x.shape[1] + 2))
        padded[:rows] = np.column_stack([columns[:, -1], np.ones(rows), x])
        y, mask, least = padded[:, 0], padded[:, 1], np.asarray(self._least_rows)
        degree = min(stated.degree, x.shape[1])
        return splines.Space(y, padded[:, 2:].T, mask, knots.T, least, prior, stated.bases, degree)

    def _uses(self) -> np.ndarray:
        """(draw, basis, factor, variable)."""
        active, (variable, kind, _) = self.states[:2]
        return (active[..., None] & (kind != ABSENT))[..., None] & (variable[..., None] == range(len(self.variables)))

    def _watched(self) -> dict[str, np.ndarray]:
        uses: Any = self._uses().any(2)
        watched = {"the number of bases": self.states.active.sum(1), "interactions": (uses.sum(2) > 1).any(1)}
        return watched | dict(zip(self.variables, uses.any(1).T))

    @cached_property
    def _drawn(self) -> Drawn:
        states, (variable, kind, knot), seen = self.states, self.states.bases, float(self.stated.likelihood)
        rng, rows = np.random.default_rng([self.seed, 2**32]), np.full((len(kind), 1), seen * (self.nobs - 1))
        drawn, sigma = draw_coefficients(
            seen * states.products[:, None], states.active[:, None], rows, self.space.prior, True, rng
        )
        weights, sigma = self.spreads[-1] * drawn[:, 0] / states.units[..., 1], self.spreads[-1] * sigma[:, 0]
        level = (
            self.centres[-1]
            + sigma * rng.normal(size=len(sigma)) / self.nobs**0.5
            - (weights * states.units[..., 0]).sum(1)
        )
        centres, spreads = (values[self._columns][variable] for values in (self.centres, self.spreads))
        knot = centres + spreads * np.where(kind == 0, 0, self.space.knots[variable, knot])
        return Drawn(level, weights / np.where(kind == ABSENT, 1, spreads).prod(2), knot, sigma)

    def _models(self, chosen: np.ndarray) -> Switching:
        count, bases = len(chosen), self.states.bases
        own = self._drawn._asdict() | {"variable": self._columns[bases.variable], "kind": bases.kind}
        own = {name: np.moveaxis(values[chosen], 0, -1) for name, values in own.items()}
        family, none = Gaussian(np.log(own.pop("sigma"))[None]), np.zeros((1, 0, count))
        ends = np.repeat(np.array([self.x.min(0), self.x.max(0)])[..., None], count, axis=2)
        return Switching(ThresholdRegimes(none[0], none[0]), Splines(none, none[0], none, (), ends=ends, **own), family)

    @property
    def draws(self) -> dict[str, np.ndarray]:
        """(chain, draw, ...) arrays, as ArviZ takes them."""
        found = {"bases": self.states.active.sum(1), "sigma2": self._drawn.sigma**2, "prior_mean": self.states.mean}
        found |= {f"uses.{name}": own.sum((1, 2)) for name, own in zip(self.variables, np.moveaxis(self._uses(), 3, 0))}
        found["log_evidence"] = self.states.loglik - (self.nobs - 1) * np.log(self.spreads[-1])
        return {name: self.by_chain(values) for name, values in found.items()}

    @property
    def sizes(self) -> pd.Series:
        """The probability of each number of bases."""
        return shares_of(self.states.active.sum(1), range(self.stated.bases + 1), "bases")

    @property
    def inclusion(self) -> pd.Series:
        """The probability that each variable enters at all."""
        return pd.Series(self._uses().any((1, 2)).mean(0), pd.Index(self.variables, name="term"), name="probability")

    @cached_property
    def terms(self) -> pd.Series:
        """The probability of each variable by itself and of each interaction, the likeliest first."""
        sets = (self._uses().any(2) @ (1 << np.arange(len(self.variables)))).tolist()
        counts = Counter(bits for draw in sets for bits in set(draw) - {0}).most_common()
        names = [":".join(name for i, name in enumerate(self.variables) if bits >> i & 1) for bits, _ in counts]
        return pd.Series([count / len(sets) for _, count in counts], pd.Index(names, name="term"), float, "probability")

    def _hinges(self) -> np.ndarray:
        """(variable, draw, basis, factor)."""
        return np.moveaxis(self._uses(), 3, 0) & (self.states.bases.kind != 0)

    def knots(self, level: float = 0.9) -> pd.DataFrame:
        """For each variable, the probability that its effect bends, and where its knots then lie."""
        hinges = {name: flags for name, flags in zip(self.variables, self._hinges()) if flags.any()}
        rows = [
            {"probability": f.any((1, 2)).mean()} | interval_of(self._drawn.knot[f], level) for f in hinges.values()
        ]
        return pd.DataFrame(rows, pd.Index(list(hinges), name="term"), ["probability", "lower", "median", "upper"])

    def _position(self, variable: str | None) -> int:
        return position_of(variable or str(self.inclusion.idxmax()), self.variables, "variable")

    def effect(
        self, variable: str | None = None, *, at: dict[str, float] | None = None, level: float = 0.9
    ) -> pd.DataFrame:
        """The mean response over the range of one variable, with its band.

        The other variables are averaged over the sample, or held `at` given values.
        """
        position, level = self._position(variable), fraction("level", level)
        x = self.x[:: self.nobs // _AVERAGED_ROWS + 1, self._columns].T.copy()
        for name, value in (at or {}).items():
            x[position_of(name, self.variables, "at")] = value
        seen, kept = self.x[:, self._columns[position]], slice(None, None, len(self._drawn.level) // 1000 + 1)
        grid, (draw, basis) = np.linspace(seen.min(), seen.max(), 101), np.nonzero(self.states.active[kept])
        which, kind, knot = (a[kept][draw, basis, :, None] for a in (*self.states.bases[:2], self._drawn.knot))
        others = np.where(which == position, 1, factors(x[which[..., 0]], kind, knot)).prod(1).mean(1)
        own = np.where(which == position, factors(grid, kind, knot), 1).prod(1)
        curves = np.repeat(self._drawn.level[kept, None], len(grid), axis=1)
        np.add.at(curves, draw, (self._drawn.weights[kept][draw, basis] * others)[:, None] * own)
        lower, upper = np.quantile(curves, [0.5 - level / 2, 0.5 + level / 2], axis=0)
        return pd.DataFrame(
            {"mean": curves.mean(0), "lower": lower, "upper": upper}, pd.Index(grid, name=self.variables[position])
        )

    @property
    def notes(self) -> list[str]:
        crowded = self.sizes.iloc[-1] > 0.05 and self.stated.likelihood
        return super().notes + [f"The draws often reach {self.stated.bases} bases, the limit: raise bases."] * bool(
            crowded
        )

    def _sections(self) -> list[str]:
        sizes, sigma = self.sizes, interval_of(self._drawn.sigma)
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
        """The `effect` of a variable, by default the likeliest."""
        from jaxswitch.bayes.plots import plot_effect

        seen = self.x[:, self._columns[self._position(variable)]]
        return plot_effect(
            ax, self.effect(variable, at=at, level=level), seen, self.problem.design.responses[0].name, level
        )

    def plot_knots(self, ax: "Axes | None" = None, *, variable: str | None = None) -> "Axes":
        """The probability of a knot at each value of a variable."""
        from jaxswitch.bayes.plots import plot_places

        position, knots = self._position(variable), self._drawn.knot
        seen = self.x[:, self._columns[position]]
        return plot_places(ax, knots[self._hinges()[position]], len(knots), seen, self.variables[position], "knot")

    def _pictures(self) -> Iterator[Picture]:
        for name in self.inclusion.index[self.inclusion >= 0.5]:
            yield Picture(f"The effect of {name}", functools.partial(self.plot, variable=name))
