"""Statistics of fitted models, and their bootstrap distributions under one of those models.

The observed samples and every draw pass through the same compiled estimator, with the same starts.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxswitch.core.estimation.lattice import (
    fit_from,
    fit_specifications,
    gives_start,
    sources,
    with_required_submodels,
)
from jaxswitch.core.estimation.settings import Estimate, Options, Status
from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.estimation.workload import by_least_squares, workload_of
from jaxswitch.core.inference.draws import DRAWS, draw_block, resident_pool
from jaxswitch.core.inference.replicate import TIE, Job, Simulated, replicate
from jaxswitch.core.inference.sequential import EarlyStop
from jaxswitch.core.models.feedback import Feedback
from jaxswitch.core.models.panel import Panel
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.batching import Schedule
from jaxswitch.core.runtime.plan import Workload, cpu_batch_size, cpu_block_size
from jaxswitch.core.runtime.pytrees import index_batch, joined

_LIKELY_DRAWS = 100  # of a test that may stop early


class StatisticValue(NamedTuple):
    """A statistic's value for each batch element. Degrees of freedom are 0 where no asymptotic distribution applies."""

    statistic: np.ndarray
    df: np.ndarray | None = None
    df2: np.ndarray | None = None  # of an F statistic's denominator
    unidentified: Any = None  # this and the next flag the elements for which that distribution fails after all
    autocorrelated: Any = None


class FittedBatch(NamedTuple):
    """A block of observed or drawn samples, and the fits to them."""

    sample: Sample
    fits: list[Estimate]  # of the specifications that the statistic reads
    origin: Estimate | None  # the fit that each element was drawn from; None for observed samples


class Statistic(NamedTuple):
    """How to compute one or more statistics from the fits of the specifications in `reads`."""

    reads: tuple[Specification, ...]
    compute: Callable[[FittedBatch], list[StatisticValue]]
    impose: Callable[[Estimate, Sample], Estimate] | None = None  # imposes the null on the fit that is drawn from
    shortcut: Callable[[Sample], Array] | None = None  # gives the statistic of draws without fitting them


def likelihood_ratio(null: Estimate, alternative: Estimate) -> np.ndarray:
    """Twice the difference in log-likelihood, or zero if that is below `TIE`."""
    ratio = 2 * (np.asarray(alternative.loglik) - np.asarray(null.loglik))
    return np.where(ratio < TIE, 0.0, ratio)


def _usable(fit: Estimate) -> np.ndarray:
    """Whether each fit converged. Where a search may stall, the sample's own does too, so any draw is as good."""
    return np.asarray(fit.converged) | fit.model.regimes.may_stall


class Bootstrap:
    """Fits `specs`, smallest first, to a batch of padded samples and to draws from any of those fits."""

    def __init__(
        self,
        specs: Sequence[Specification],
        samples: Sample,
        length: int,
        options: Options,
        seed: int,
        first: int,
        thorough: bool = False,
        will_draw: bool = True,
    ) -> None:
        """Fit the observed samples.

        `first` is the number of the first sample, on which its draws depend. With `thorough`, a single sample gets
        a deeper search that does not depend on the seed.
        """
        self.specs, self.samples = with_required_submodels(specs), samples
        self.length, self.options, self.seed, self.first = length, options, seed, first
        self.quick, columns, count = by_least_squares(self.specs), samples.x.shape[1] + 1, samples.mask.shape[1]
        if thorough or options.effort == "light":  # small blocks let a test stop early
            size = cpu_block_size(length, 1, 32 if length < 1_000 else 16 if length < 5_000 else 4)
        else:
            size = cpu_batch_size(count, length, columns)
            if any(isinstance(spec.template, Panel) for spec in self.specs):  # one is already wide
                size = cpu_block_size(length, 2, 8)
            elif self.quick and length <= 20_000:  # least squares takes little longer than the call that starts it
                size *= 2
        self._schedule = functools.partial(Schedule.of, columns=columns, cpu_size=size)
        # One sample is fitted as a block of copies, which shares the program of any draws on the CPU.
        copies = size if will_draw or not self.quick else 1
        self.observing = (
            self._schedule(workload_of(self.specs, count, length)) if count > 1 else Schedule.on_cpu(copies)
        )
        self.deeper: dict[int, Options] = {}  # by position, where draws need a deeper search than `options`
        self._as_draws: dict[tuple, Estimate] = {}
        self.observed = (
            self.fit_observed(options._replace(effort="tested"), 0) if thorough else self.fit_observed(options)
        )

    def place(self, spec: Specification) -> int:
        """The position of `spec` in `specs` and `observed`."""
        return next(position for position, other in enumerate(self.specs) if other is spec)

    def each_block(self, work: Callable[[np.ndarray, np.ndarray], list]) -> list:
        """Run `work(indices, wanted)` on every block of samples, and join the results without their padding."""

        def trimmed(indices: np.ndarray, wanted: np.ndarray) -> list:
            return index_batch(work(indices, wanted), slice(wanted.sum()))

        return joined(list(self.observing.each_block(trimmed, self.samples.mask.shape[1])))

    def _fit(self, positions: Sequence[int], block: Sample, wanted: np.ndarray) -> list[Estimate]:
        specs, options = [self.specs[i] for i in positions], [self.deeper.get(i, self.options) for i in positions]
        return fit_specifications(
            specs, block, wanted, np.full(len(wanted), self.seed, np.uint32), self.length, options
        )

    def fit_observed(self, options: Options, seed: int | None = None) -> list[Estimate]:
        """Fit every specification to the observed samples."""
        seeds = np.full(self.observing.size, self.seed if seed is None else seed, np.uint32)
        return self.each_block(
            lambda indices, wanted: fit_specifications(
                self.specs, index_batch(self.samples, indices), wanted, seeds[: len(wanted)], self.length, options
            )
        )

    def as_a_draw(self, position: int) -> Estimate:
        """Fit the single observed sample with the search that draws get. The fit is element 0 of a block."""
        key = (position, *sorted((i, options.effort) for i, options in self.deeper.items() if i <= position))
        if key not in self._as_draws:
            submodels = [(self.specs[i], self.as_a_draw(i)) for i in sources(self.specs, position)]
            size = self.observing.size
            block, wanted = index_batch(self.samples, np.zeros(size, int)), np.arange(size) == 0
            search = np.full(size, self.seed, np.uint32), self.length, self.deeper.get(position, self.options)
            self._as_draws[key] = fit_from(self.specs[position], submodels, block, wanted, *search)
        return self._as_draws[key]

    def observe(self, statistic: Statistic) -> list[StatisticValue]:
        """The values of `statistic` in the observed samples, NaN where one of the models cannot be fitted."""

        def of_block(indices: np.ndarray, _: np.ndarray) -> list[StatisticValue]:
            fits = index_batch([self.observed[self.place(spec)] for spec in statistic.reads], indices)
            fitted = np.all([(fit.status > Status.COLLAPSED) & np.isfinite(fit.loglik) for fit in fits], axis=0)
            values = statistic.compute(FittedBatch(index_batch(self.samples, indices), fits, None))
            return [value._replace(statistic=np.where(fitted, value.statistic, np.nan)) for value in values]

        return self.each_block(of_block)

    def _needed(self, statistics: Sequence[Statistic]) -> list[int]:
        """The positions of the specifications that `statistics` read, and of those that their fits start from."""
        needed = {self.place(spec) for statistic in statistics if not statistic.shortcut for spec in statistic.reads}
        for position in reversed(range(len(self.specs))):
            if any(later > position and gives_start(self.specs[position], self.specs[later]) for later in needed):
                needed.add(position)
        return sorted(needed)

    def simulate(
        self,
        source: Specification,
        statistics: Sequence[Statistic],
        observed: Sequence[Sequence[StatisticValue]],
        feedback: Feedback,
        draws: str,
        reps: int,
        rule: EarlyStop | None = None,
        advance: Callable[[int], object] = int,
        slopes: Array | None = None,
    ) -> list[Simulated]:
        """Simulate every `observed` value of every statistic, from one set of draws from the fit of `source`.

        `draws` is one of `DRAWS`. The errors are independent, or follow an autoregression with these `slopes`.
        """
        fitted, kind = self.observed[self.place(source)], DRAWS.index(draws)
        unrestricted, single = fitted.model, self.samples.mask.shape[1] == 1
        for impose in [statistic.impose for statistic in statistics if statistic.impose]:
            (fitted,) = self.each_block(
                lambda indices, _, f=impose, fit=fitted: [f(*index_batch((fit, self.samples), indices))]
            )
        owners = np.repeat(np.arange(len(statistics)), [len(values) for values in observed])
        stream = 4 * self.place(source) + kind % 4  # skewed draws, the fifth kind, are never made beside resampled ones

        @functools.lru_cache(1)  # every block of one sample has the same inputs
        def block_inputs(samples: tuple[int, ...]) -> tuple:
            """Each element's fit, mask and scale; the arguments of `draw_block`; and the sieve's slopes.

            For a single sample the last two have one batch element, which all draws share.
            """
            indices, pool = np.array(samples[:1] if single else samples), None
            model, template = index_batch((fitted.model, self.samples), indices)
            if model.resamples:
                pool = resident_pool(
                    index_batch(unrestricted, indices), source.select_columns(template), draws == "permuted"
                )
            elif draws == "skewed":
                model = model.replace(family=model.family.with_skewed_rates())  # ty: ignore
            arguments = model, template, feedback.index_batch(indices), pool, source.reads, np.asarray(kind)
            origin, mask, scale = index_batch((fitted, self.samples.mask, self.samples.scale), np.array(samples))
            return origin, mask, scale, arguments, index_batch(slopes, indices)

        def work(job: Job) -> np.ndarray:
            origin, mask, scale, arguments, sieve = block_inputs(tuple(job.samples.tolist()))
            keys = np.array(np.broadcast_arrays(self.seed, stream, self.first + job.samples, job.draws), np.uint32)
            columns, valid = draw_block(*arguments, keys, sieve)
            block, valid = Sample(*columns, mask).with_scale(scale), valid.fetch()
            running = np.unique(owners[job.running])
            positions = self._needed([statistics[i] for i in running])
            all_fits = dict(zip(positions, self._fit(positions, block, job.wanted & valid)))
            values = np.full((len(owners), len(job.wanted)), np.nan)
            for i in running:
                if shortcut := statistics[i].shortcut:
                    fits, drawn = [], shortcut(block)
                else:
                    fits = [all_fits[self.place(spec)] for spec in statistics[i].reads]
                    computed = statistics[i].compute(FittedBatch(block, fits, origin))
                    drawn = np.array([value.statistic for value in computed])
                usable = np.all([valid, *map(_usable, fits)], axis=0) & np.isfinite(drawn)
                values[owners == i] = np.where(usable, drawn, np.inf)
            return values

        observed_values = np.array([value.statistic for values in observed for value in values])
        count, schedule = self.samples.mask.shape[1], self.observing
        if not schedule.is_wide:
            workload = Workload(count * reps, self.length, self.quick)
            schedule = self._schedule(workload, likely=count * min(reps, _LIKELY_DRAWS) if rule else None)
        return replicate(observed_values, work, schedule, reps, rule, advance)
