"""What the two Bayesian results share: running the chains until they agree, and forecasting from the draws."""

import math
from functools import cached_property
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd

from jaxswitch.core.bayes.chains import Chains, Hyperprior
from jaxswitch.core.bayes.diagnostics import effective_size, rhat
from jaxswitch.core.models.switching import Switching
from jaxswitch.data.design import Arrays
from jaxswitch.data.periods import label
from jaxswitch.errors import InputError, one_of
from jaxswitch.estimation.problem import Problem, checked_seed
from jaxswitch.forecasting.forecast import forecast
from jaxswitch.forecasting.plan import Plan
from jaxswitch.forecasting.results import Forecast
from jaxswitch.report.progress import progress_bar
from jaxswitch.report.text import Summarised, Text, frame_table, lines, paragraph, sections

MOST_ROWS, MOST_COLUMNS = 100_000, 60
MOST_RHAT = 1.01
FORECAST_DRAWS = 1024
_THINNING = (20, 80, 320, 1280)
_RARE = 0.01  # an event seen less often than this says little about mixing


def interval_of(values: np.ndarray, level: float = 0.9) -> dict[str, float]:
    lower, median, upper = np.quantile(values, [0.5 - level / 2, 0.5, 0.5 + level / 2])
    return {"mean": values.mean(), "sd": values.std(), "lower": lower, "median": median, "upper": upper}


def shares_of(values: Any, labels: Any, name: str) -> pd.Series:
    """How often each of the positions 0, 1, ... was drawn."""
    counts = np.bincount(values, minlength=len(labels))
    return pd.Series(counts / counts.sum() if counts.any() else np.nan, pd.Index(labels, name=name), name="probability")


def units_of(columns: np.ndarray, centred: bool) -> tuple[np.ndarray, np.ndarray]:
    centres = columns.mean(0) * centred * (np.ptp(columns, axis=0) > 0)
    spreads = np.sqrt(np.mean((columns - centres) ** 2, axis=0))
    return centres, np.where(spreads > 0, spreads, 1)


class Posterior(Summarised):
    """`states` has the draws of all chains along one axis. Variables are standardised in it."""

    position = 0
    sampler: Any

    def __init__(self, stated: Any, problem: Problem, arrays: Arrays, seed: int, progress: bool) -> None:
        """`arrays` are the problem's, or a stretch of them."""
        self.stated, self.problem, self.model, self.seed = stated, problem, problem.models[0], checked_seed(seed)
        y, x, z = (values[arrays.observed[:, 0], ..., 0] for values in arrays[:3])
        if problem.nobs > MOST_ROWS or max(x.shape[1], z.shape[1]) > MOST_COLUMNS:
            raise InputError(f"A Bayesian model takes up to {MOST_ROWS:,} rows and {MOST_COLUMNS} terms.")
        self.names, self.nobs, self.x = [column.name for column in problem.design.regressors], len(y), x
        both = np.column_stack([x, y])
        self.centres, self.spreads = units_of(both, "Intercept" in self.names)
        self.space = self._space((both - self.centres) / self.spreads, z)
        hyperprior = Hyperprior(stated.prior_mean, stated.prior_shape)
        chains = Chains(self.sampler, self.space, hyperprior, stated.chains, self.seed, float(stated.likelihood))
        rounds = [stated.thin] if stated.thin else _THINNING[: 4 if len(y) <= 1000 else 3]
        for thin in rounds:
            self.thin = thin
            warm_up = max(stated.draws // 4, 250) * (thin == rounds[0])
            with progress_bar(stated.chains * self.thin * (stated.draws + warm_up), "step", progress) as bar:
                if warm_up:
                    chains.run(warm_up, self.thin, bar.update, warm_up=True)
                states, self.tally = chains.run(stated.draws, self.thin, bar.update)
            self.states = jax.tree.map(lambda a: a.reshape(len(a) * a.shape[1], *a.shape[2:]), states)
            self.diagnostics = self._diagnosed()
            if self.max_rhat < MOST_RHAT and self.min_ess >= min(1000, stated.chains * stated.draws / 8):
                break

    @property
    def _least_rows(self) -> int:
        """In a regime, or under a basis."""
        return max(math.ceil(self.stated.trim * self.nobs - 1e-9), 3)

    def _space(self, columns: np.ndarray, z: np.ndarray) -> Any:
        """What the sampler needs, from the standardised regressors and y."""
        raise NotImplementedError

    def _watched(self) -> dict[str, np.ndarray]:
        """Quantities that every draw has, by which to compare the chains."""
        raise NotImplementedError

    def _models(self, chosen: np.ndarray) -> Switching:
        raise NotImplementedError

    def _sections(self) -> list[str]:
        raise NotImplementedError

    def by_chain(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(self.stated.chains, self.stated.draws, *values.shape[1:])

    def _diagnosed(self) -> pd.DataFrame:
        watched = {"log evidence": self.states.loglik.round(8)} | self._watched()
        varied = {
            name: self.by_chain(values)
            for name, values in watched.items()
            if np.unique(values, return_counts=True)[1].max() < (1 - _RARE) * len(values)
        }
        rows = [(rhat(values), effective_size(values)) for values in varied.values()]
        return pd.DataFrame(rows, pd.Index(list(varied), name="quantity"), ["rhat", "ess"], float)

    @property
    def max_rhat(self) -> float:
        return float(max(self.diagnostics["rhat"], default=1.0))

    @property
    def min_ess(self) -> float:
        return float(min(self.diagnostics["ess"], default=len(self.states.loglik)))

    @property
    def acceptance(self) -> pd.Series:
        """Of each move that was tried."""
        tried, accepted = self.tally.T
        return pd.Series(accepted / np.maximum(tried, 1), self.sampler.MOVES, name="acceptance")[tried > 0]

    @property
    def doubts(self) -> list[str]:
        advice = f"Do not rely on these probabilities: raise thin above {self.thin}, or offer fewer terms."
        if self.max_rhat >= MOST_RHAT:
            return [
                f"The chains disagree about {self.diagnostics['rhat'].idxmax()} (R-hat {self.max_rhat:.3f}). {advice}"
            ]
        few = self.min_ess < min(400, len(self.states.loglik) / 8)
        return [f"The chains mix slowly, with only {self.min_ess:.0f} effective draws. {advice}"] * few

    @property
    def converged(self) -> bool:
        return not self.doubts

    @property
    def notes(self) -> list[str]:
        of_prior = [] if self.stated.likelihood else ["The likelihood is switched off, so this is the prior."]
        return self.doubts + self.problem.left_out + of_prior

    @cached_property
    def core(self) -> Switching:
        """Models of the array layer, with a lane for each of an even spread of draws."""
        return self._models(np.arange(FORECAST_DRAWS) * len(self.states.loglik) // FORECAST_DRAWS)

    def forecast(
        self,
        horizon: int = 1,
        data: Any = None,
        *,
        method: Literal["iterated", "two-step"] = "iterated",
        levels: bool = False,
        x_lags: int = 1,
        paths: int = 10_000,
        seed: int = 0,
    ) -> Forecast:
        """As for a fit, but averaged over the models and their parameters."""
        plan = Plan(horizon, one_of("method", method, ("iterated", "two-step")), paths, seed, x_lags, levels)
        return forecast(self, plan, data, averaged=self.core)

    def summary(self) -> Text:
        index, stated = self.problem.index, self.stated
        head = [
            f"{stated.formula}  ({stated.title})",
            f"Observations: {self.nobs}, {label(index[0])} to {label(index[-1])}",
            f"Chains: {stated.chains} of {stated.draws:,} draws, {self.thin} steps apart   "
            f"Largest R-hat: {self.max_rhat:.3f}   Fewest effective draws: {self.min_ess:,.0f}",
        ]
        rates = paragraph(", ".join(f"{move} {rate:.1%}" for move, rate in self.acceptance.items()), "Accepted: ")
        notes = [paragraph(note, "* ") for note in self.notes]
        return sections([lines(head), *notes, *self._sections(), rates])


def titled(title: str, table: pd.DataFrame | pd.Series) -> str:
    return lines([title, frame_table(pd.DataFrame(table), 4)])
