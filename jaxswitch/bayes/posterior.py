"""What the two Bayesian results share: running the chains until they agree, and forecasting from the draws."""

import math
import os
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

import jax
import numpy as np
import pandas as pd

from jaxswitch.bayes.stated import StatedBayesSplines, StatedBayesThreshold
from jaxswitch.core.bayes.chains import Chains, Hyperprior
from jaxswitch.core.bayes.diagnostics import effective_size, rhat
from jaxswitch.core.models.switching import Switching
from jaxswitch.data.design import Arrays
from jaxswitch.data.periods import label
from jaxswitch.errors import InputError, one_of
from jaxswitch.estimation.options import checked_seed
from jaxswitch.estimation.problem import Problem
from jaxswitch.estimation.storage import save_posterior
from jaxswitch.forecasting.forecast import forecast
from jaxswitch.forecasting.plan import ForecastOptions
from jaxswitch.forecasting.results import Forecast
from jaxswitch.report.progress import progress_bar
from jaxswitch.report.text import Summarised, Text, frame_table, lines, paragraph, sections

MAX_ROWS, MAX_COLUMNS = 100_000, 60
MAX_RHAT = 1.01
FORECAST_DRAWS = 1024
_THINNING = (20, 80, 320, 1280)  # steps between draws in successive runs; the last is skipped beyond 1,000 rows
_RARE = 0.01  # an event seen less often than this says little about mixing

Stated = TypeVar("Stated", bound=StatedBayesThreshold | StatedBayesSplines)


def interval_of(values: np.ndarray, level: float = 0.9) -> dict[str, float]:
    """The mean, standard deviation, median and equal-tailed credible interval of some draws."""
    lower, median, upper = np.quantile(values, [0.5 - level / 2, 0.5, 0.5 + level / 2])
    return {"mean": values.mean(), "sd": values.std(), "lower": lower, "median": median, "upper": upper}


def shares_of(values: Any, labels: Any, name: str) -> pd.Series:
    """The share of draws equal to 0, 1, ..., indexed by `labels`. It is NaN if there are no draws."""
    counts = np.bincount(values, minlength=len(labels))
    return pd.Series(counts / counts.sum() if counts.any() else np.nan, pd.Index(labels, name=name), name="probability")


def units_of(columns: np.ndarray, centred: bool) -> tuple[np.ndarray, np.ndarray]:
    """The centre and scale that standardise each column. A constant column is never centred."""
    centres = columns.mean(0) * centred * (np.ptp(columns, axis=0) > 0)
    scales = np.sqrt(np.mean((columns - centres) ** 2, axis=0))
    return centres, np.where(scales > 0, scales, 1)


class Posterior(Summarised, Generic[Stated]):
    """The draws of a reversible-jump sampler, with their diagnostics. Creating it runs the chains.

    `states` holds the sampler's states in standardised units, with the draws of all chains along the first axis.
    """

    position = 0  # of the model in its problem, which the forecasting code reads
    sampler: Any  # a module of `core.bayes`

    def __init__(
        self, stated: Stated, problem: Problem, arrays: Arrays, seed: int, progress: bool, drawn: Any = None
    ) -> None:
        """`arrays` are the problem's data, or in a backtest one window of them. `drawn` is what `save` kept."""
        self.stated, self.problem, self.model, self.seed = stated, problem, problem.models[0], checked_seed(seed)
        y, x, z = (values[arrays.observed[:, 0], ..., 0] for values in arrays[:3])
        if problem.nobs > MAX_ROWS or max(x.shape[1], z.shape[1]) > MAX_COLUMNS:
            raise InputError(f"A Bayesian model takes up to {MAX_ROWS:,} rows and {MAX_COLUMNS} terms.")
        self.names, self.nobs, self.x = [column.name for column in problem.design.regressors], len(y), x
        columns = np.column_stack([x, y])
        self.centres, self.scales = units_of(columns, "Intercept" in self.names)
        self.space = self._space((columns - self.centres) / self.scales, z)
        if drawn is None:
            self._run_chains(progress)
        else:
            self._restore(drawn)

    def _restore(self, drawn: dict[str, Any]) -> None:
        first = self.sampler.first_state(self.space, self.stated.prior_mean)
        self.thin, self.tally = drawn["thin"], np.array(drawn["tally"])
        self.states = jax.tree.map_with_path(
            lambda path, leaf: np.array(drawn["states"][jax.tree_util.keystr(path)], np.asarray(leaf).dtype), first
        )
        self.diagnostics = self._diagnose()

    def save(self, path: str | os.PathLike) -> None:
        """Write the draws to a JSON file that `load` opens. The file includes the data columns that the model reads.

        Args:
            path: The file's path, which ends in .json. An existing file is replaced.
        """
        states = {jax.tree_util.keystr(place): leaf for place, leaf in jax.tree.leaves_with_path(self.states)}
        drawn = {"thin": self.thin, "tally": self.tally, "states": states}
        save_posterior(self.stated, self.problem.design, self.seed, drawn, path)

    def _run_chains(self, progress: bool) -> None:
        """Warm up, and then draw again with wider thinning until the chains agree."""
        stated = self.stated
        hyperprior = Hyperprior(stated.prior_mean, stated.prior_shape)
        chains = Chains(self.sampler, self.space, hyperprior, stated.chains, self.seed, float(stated.likelihood))
        default_thinning = _THINNING if self.nobs <= 1000 else _THINNING[:-1]
        for run, thin in enumerate([stated.thin] if stated.thin else default_thinning):
            self.thin = thin
            warm_up = max(stated.draws // 4, 250) if run == 0 else 0
            with progress_bar(stated.chains * thin * (stated.draws + warm_up), "step", progress) as bar:
                if warm_up:
                    chains.run(warm_up, thin, bar.update, warm_up=True)
                states, self.tally = chains.run(stated.draws, thin, bar.update)
            self.states = jax.tree.map(lambda a: a.reshape(len(a) * a.shape[1], *a.shape[2:]), states)
            self.diagnostics = self._diagnose()
            if self.max_rhat < MAX_RHAT and self.min_ess >= min(1000, stated.chains * stated.draws / 8):
                break

    @property
    def _min_rows(self) -> int:
        """The fewest rows that a regime may have, or on which a basis must be non-zero."""
        return max(math.ceil(self.stated.trim * self.nobs - 1e-9), 3)

    def _space(self, columns: np.ndarray, z: np.ndarray) -> Any:
        """Build the sampler's data and prior. `columns` are the standardised regressors and then y."""
        raise NotImplementedError

    def _monitored(self) -> dict[str, np.ndarray]:
        """The quantities on which the chains are compared. Each must be defined in every draw."""
        raise NotImplementedError

    def _models(self, chosen: np.ndarray) -> Switching:
        """The draws at these positions, as a batch of models of the array layer."""
        raise NotImplementedError

    def _sections(self) -> list[str]:
        """The sections of the summary that are particular to the model."""
        raise NotImplementedError

    def by_chain(self, values: np.ndarray) -> np.ndarray:
        """Reshape the first axis, which holds all draws, to (chain, draw)."""
        return values.reshape(self.stated.chains, self.stated.draws, *values.shape[1:])

    def _diagnose(self) -> pd.DataFrame:
        """The R-hat and effective sample size of each monitored quantity that varies enough to be judged."""
        monitored = {"log evidence": self.states.loglik.round(8)} | self._monitored()
        varying = {
            name: self.by_chain(values)
            for name, values in monitored.items()
            if np.unique(values, return_counts=True)[1].max() < (1 - _RARE) * len(values)
        }
        rows = [(rhat(values), effective_size(values)) for values in varying.values()]
        return pd.DataFrame(rows, pd.Index(list(varying), name="quantity"), ["rhat", "ess"], float)

    @property
    def max_rhat(self) -> float:
        """The largest rank-normalised split R-hat among the quantities in `diagnostics`.

        References:
            Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Bayesian Analysis 16.
        """
        return float(max(self.diagnostics["rhat"], default=1.0))

    @property
    def min_ess(self) -> float:
        """The smallest bulk effective sample size among the quantities in `diagnostics`.

        References:
            Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Bayesian Analysis 16.
        """
        return float(min(self.diagnostics["ess"], default=len(self.states.loglik)))

    @property
    def acceptance(self) -> pd.Series:
        """The acceptance rate of each kind of move that the sampler tried."""
        tried, accepted = self.tally.T
        return pd.Series(accepted / np.maximum(tried, 1), self.sampler.MOVES, name="acceptance")[tried > 0]

    @property
    def convergence_warnings(self) -> list[str]:
        """A warning if the chains disagree or mix slowly, and otherwise an empty list."""
        advice = f"Do not rely on these probabilities: raise thin above {self.thin}, or offer fewer terms."
        if self.max_rhat >= MAX_RHAT:
            worst = self.diagnostics["rhat"].idxmax()
            return [f"The chains disagree about {worst} (R-hat {self.max_rhat:.3f}). {advice}"]
        if self.min_ess < min(400, len(self.states.loglik) / 8):
            return [f"The chains mix slowly, with only {self.min_ess:.0f} effective draws. {advice}"]
        return []

    @property
    def converged(self) -> bool:
        """Whether every R-hat is below 1.01, and the effective draws number at least 400 or an eighth of all draws."""
        return not self.convergence_warnings

    @property
    def notes(self) -> list[str]:
        """The remarks shown in the summary, such as poor convergence or rows that were left out."""
        notes = self.convergence_warnings + self.problem.omitted_rows_notes
        if not self.stated.likelihood:
            notes.append("The likelihood is switched off, so this is the prior.")
        return notes

    @cached_property
    def core(self) -> Switching:
        """A batch of 1,024 models of the array layer, one for each of as many evenly spaced draws."""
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
        """Forecast from the posterior predictive distribution, which averages over models and their parameters.

        Args:
            horizon: The number of periods ahead.
            data: The future values of exogenous variables that their lags do not supply.
            method: "iterated" takes those values from `data`. "two-step" first forecasts the exogenous variables.
            levels: Whether to forecast y itself when the response is diff(y).
            x_lags: The order of the autoregressions by which "two-step" forecasts the exogenous variables.
            paths: The number of simulated paths.
            seed: The seed of the random numbers.

        Returns:
            A `Forecast`, as for a fit by maximum likelihood.
        """
        plan = ForecastOptions(horizon, one_of("method", method, ("iterated", "two-step")), paths, seed, x_lags, levels)
        return forecast(self, plan, data, averaged=self.core)

    def summary(self) -> Text:
        """Report the posterior probabilities, the diagnostics of the chains and any warnings.

        Returns:
            Text that prints in a terminal and shows as HTML in a notebook.
        """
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
    """A section of a summary: a table under its title."""
    return lines([title, frame_table(pd.DataFrame(table), 4)])
