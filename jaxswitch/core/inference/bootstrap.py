"""Statistics of fitted models, and their laws under one of those models.

The observed samples and every draw pass through the same compiled estimator, with the same starts.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxswitch.core.estimation.lattice import (
    compile_fit,
    fit_from,
    fit_specifications,
    seeds,
    sources,
    with_required_submodels,
)
from jaxswitch.core.estimation.least_squares import solves
from jaxswitch.core.estimation.settings import Estimate, Options, Status
from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.inference.draws import DRAWS, draw_block, resident_pool
from jaxswitch.core.inference.replicate import TIE, Job, Simulated, replicate
from jaxswitch.core.inference.sequential import EarlyStop
from jaxswitch.core.models.feedback import Feedback
from jaxswitch.core.models.regimes.latent.process import LatentRegimes
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.core.runtime.batching import block_size, blocks, in_parallel
from jaxswitch.core.runtime.pytrees import index_batch, joined


class StatisticValue(NamedTuple):
    """A statistic of each lane. Degrees of freedom are 0 where no asymptotic law applies."""

    statistic: np.ndarray
    df: np.ndarray | None = None
    df2: np.ndarray | None = None  # of an F statistic's denominator
    unidentified: Any = None  # these flag lanes in which that law fails after all
    autocorrelated: Any = None


class FittedBatch(NamedTuple):
    sample: Sample
    fits: list[Estimate]  # of the nodes that the measure reads
    origin: Estimate | None  # the fit that each lane was drawn from; None for observed samples


class Statistic(NamedTuple):
    reads: tuple[Specification, ...]
    compute: Callable[[FittedBatch], list[StatisticValue]]
    impose: Callable[[Estimate, Sample], Estimate] | None = None  # moves the fit that is drawn from into the null
    shortcut: Callable[[Sample], Array] | None = None  # gives the statistic of draws without fitting them


def likelihood_ratio(null: Estimate, alternative: Estimate) -> np.ndarray:
    ratio = 2 * (np.asarray(alternative.loglik) - np.asarray(null.loglik))
    return np.where(ratio < TIE, 0.0, ratio)


def _usable(fit: Estimate) -> np.ndarray:
    """With z and three regimes, one boundary can sharpen without end, and a climb stalls short of that limit.

    The sample's own fit does the same, so such a draw is as good as any.
    """
    regimes = fit.model.regimes
    return np.asarray(fit.converged) | (isinstance(regimes, LatentRegimes) and regimes.uses_z and regimes.k > 2)


def by_least_squares(specs: Sequence[Specification]) -> bool:
    return all(isinstance(spec.template.regimes, ThresholdRegimes) and solves(spec.template) for spec in specs)


class Bootstrap:
    """Fits `nodes`, smallest first, to padded samples and to draws from any of those fits."""

    def __init__(
        self,
        specs: Sequence[Specification],
        samples: Sample,
        length: int,
        options: Options,
        seed: int,
        first: int,
        thorough: bool = False,
    ) -> None:
        """`first` is the first sample's number. One sample may get a `thorough` search, which no seed changes."""
        self.specs, self.samples = with_required_submodels(specs), samples
        self.length, self.options, self.seed, self.first = length, options, seed, first
        self.quick, columns = by_least_squares(self.specs), samples.x.shape[1] + 1
        if thorough or options.effort == "light":  # small blocks let a test stop early
            self.size = block_size(length, 1, 16 if length < 5_000 else 4)
        else:  # least squares takes little more time than the call that starts it, so its blocks are twice as large
            self.size = block_size(length, columns, 64) * (1 + (self.quick and length <= 20_000))
        self.deeper: dict[int, Options] = {}  # by place, for nodes whose draws need more than `options`
        if not self.quick:
            self._compile()
        self._as_draws: dict[tuple, Estimate] = {}
        self.observed = (
            self.fit_observed(options._replace(effort="tested"), 0) if thorough else self.fit_observed(options)
        )

    def _compile(self) -> None:
        """Each node's program, on all the cores. Fitting would compile them in turn."""
        block, specs = index_batch(self.samples, np.zeros(self.size, int)), self.specs
        jobs = ((specs[i], [specs[j] for j in sources(specs, i)]) for i in reversed(range(len(specs))))
        list(in_parallel(lambda *job: compile_fit(*job, block, self.length, self.options), jobs, len(specs)))

    def place(self, spec: Specification) -> int:
        return next(position for position, other in enumerate(self.specs) if other is spec)

    def each_block(self, work: Callable[[np.ndarray, np.ndarray], list]) -> list:
        def trimmed(indices: np.ndarray, wanted: np.ndarray) -> list:
            return index_batch(work(indices, wanted), slice(wanted.sum()))

        return joined(list(in_parallel(trimmed, blocks(self.samples.mask.shape[1], self.size))))

    def _fit(self, places: Sequence[int], block: Sample, wanted: np.ndarray) -> list[Estimate]:
        specs, options = [self.specs[i] for i in places], [self.deeper.get(i, self.options) for i in places]
        return fit_specifications(specs, block, wanted, np.full(self.size, self.seed, np.uint32), self.length, options)

    def fit_observed(self, options: Options, seed: int | None = None) -> list[Estimate]:
        seeds = np.full(self.size, self.seed if seed is None else seed, np.uint32)
        return self.each_block(
            lambda own, wanted: fit_specifications(
                self.specs, index_batch(self.samples, own), wanted, seeds, self.length, options
            )
        )

    def as_a_draw(self, place: int) -> Estimate:
        """A block with the one sample's fit in lane 0, as the draws' search would find it."""
        key = (place, *sorted((i, own.effort) for i, own in self.deeper.items() if i <= place))
        if key not in self._as_draws:
            inside = [(self.specs[i], self.as_a_draw(i)) for i in sources(self.specs, place)]
            block, wanted = index_batch(self.samples, np.zeros(self.size, int)), np.arange(self.size) == 0
            search = np.full(self.size, self.seed, np.uint32), self.length, self.deeper.get(place, self.options)
            self._as_draws[key] = fit_from(self.specs[place], inside, block, wanted, *search)
        return self._as_draws[key]

    def observe(self, measure: Statistic) -> list[StatisticValue]:
        """NaN for a sample that one of the models cannot be fitted to."""

        def read(own: np.ndarray, _: np.ndarray) -> list[StatisticValue]:
            fits = index_batch([self.observed[self.place(spec)] for spec in measure.reads], own)
            possible = np.all([(fit.status > Status.COLLAPSED) & np.isfinite(fit.loglik) for fit in fits], axis=0)
            readings = measure.compute(FittedBatch(index_batch(self.samples, own), fits, None))
            return [reading._replace(statistic=np.where(possible, reading.statistic, np.nan)) for reading in readings]

        return self.each_block(read)

    def _needed(self, measures: Sequence[Statistic]) -> list[int]:
        """The nodes that the measures read, and those that their fits start from."""
        places = {self.place(spec) for measure in measures if not measure.shortcut for spec in measure.reads}
        for position in reversed(range(len(self.specs))):
            if any(later > position and seeds(self.specs[position], self.specs[later]) for later in places):
                places.add(position)
        return sorted(places)

    def simulate(
        self,
        source: Specification,
        measures: Sequence[Statistic],
        observed: Sequence[Sequence[StatisticValue]],
        feedback: Feedback,
        draws: str,
        reps: int,
        rule: EarlyStop | None = None,
        advance: Callable[[int], object] = int,
        slopes: Array | None = None,
    ) -> list[Simulated]:
        """One set of draws from the fit of `source`, for every reading of every measure.

        The errors are independent, or follow a sieve's autoregression with these `slopes`.
        """
        fitted, kind = self.observed[self.place(source)], DRAWS.index(draws)

        unrestricted, alone = fitted.model, self.samples.mask.shape[1] == 1
        for impose in [measure.impose for measure in measures if measure.impose]:
            (fitted,) = self.each_block(
                lambda own, _, f=impose, fit=fitted: [f(*index_batch((fit, self.samples), own))]
            )
        owners = np.repeat(np.arange(len(measures)), [len(readings) for readings in observed])
        stream = 4 * self.place(source) + kind % 4  # skewed draws, the fifth kind, are never made beside resampled ones

        @functools.lru_cache(1)  # one sample's blocks are all alike
        def lanes_of(samples: tuple[int, ...]) -> tuple:
            """The fits and the mask of each lane, then what its draw is made from: for one sample, in one lane."""
            own, errors = np.array(samples[: 1 if alone else None]), None
            model, template = index_batch((fitted.model, self.samples), own)
            if model.resamples:
                errors = resident_pool(index_batch(unrestricted, own), source.own(template), draws == "permuted")
            given = model, template, feedback.lanes(own), errors, source.reads, np.asarray(kind)
            return (
                *index_batch((fitted, self.samples.mask, self.samples.scale), np.array(samples)),
                given,
                index_batch(slopes, own),
            )

        def work(job: Job) -> np.ndarray:
            origin, mask, scale, given, sieve = lanes_of(tuple(job.samples.tolist()))
            keys = np.array(np.broadcast_arrays(self.seed, stream, self.first + job.samples, job.draws), np.uint32)
            columns, sound = draw_block(*given, keys, sieve)
            block, sound = Sample(*columns, mask).with_scale(scale), sound.fetch()
            running = np.unique(owners[job.running])
            places = self._needed([measures[i] for i in running])
            fits = dict(zip(places, self._fit(places, block, job.wanted & sound)))
            values = np.full((len(owners), self.size), np.nan)
            for i in running:
                if shortcut := measures[i].shortcut:
                    own, found = [], shortcut(block)
                else:
                    own = [fits[self.place(spec)] for spec in measures[i].reads]
                    found = np.array(
                        [reading.statistic for reading in measures[i].compute(FittedBatch(block, own, origin))]
                    )
                usable = np.all([sound, *map(_usable, own)], axis=0) & np.isfinite(found)
                values[owners == i] = np.where(usable, found, np.inf)
            return values

        statistics = np.array([reading.statistic for readings in observed for reading in readings])
        return replicate(statistics, work, self.size, reps, rule, advance)
