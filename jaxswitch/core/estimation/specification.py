"""Models on one sample, and which of them contain which."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxswitch.core.models.feedback import Feedback
from jaxswitch.core.models.regimes.base import AbstractRegimes
from jaxswitch.core.models.regimes.threshold import threshold
from jaxswitch.core.models.sample import Reads, Sample
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.runtime.arrays import Array


class Specification(NamedTuple):
    """A model's template, and the columns that it reads of a z and an x that other models may share."""

    template: Switching
    covariates: tuple[int, ...]
    regressors: tuple[int, ...]
    for_family: tuple[int, ...] = ()  # further columns of x, such as the trials

    @property
    def kind(self) -> str:
        return self.template.regimes.kind

    @property
    def known(self) -> Array | None:
        """The thresholds that are given rather than estimated, if any."""
        return self.template.regimes.known_thresholds

    @property
    def searches_thresholds(self) -> bool:
        """Whether the model has thresholds that are estimated by search, and so have no derivative."""
        return self.template.regimes.is_observed and self.template.k > 1 and self.known is None

    @property
    def reads(self) -> Reads:
        return Reads(self.regressors + self.for_family, self.covariates)

    def select_columns(self, columns: Sample | Feedback) -> Any:
        """A sample or feedback with only this model's columns."""
        if isinstance(columns, Feedback):
            return columns.read_by(self.reads)
        return columns._replace(**self.reads.of(columns.x, columns.z, 1))

    def with_regimes(self, regimes: AbstractRegimes) -> "Specification":
        """The same mean and family under another regime process, of which nothing is fixed."""
        fixed = tuple(address for address in self.template.fixed if address.part != regimes.role)
        template = self.template.replace(regimes=regimes, fixed=fixed)
        return self._replace(template=template, covariates=self.covariates if regimes.uses_z else ())

    @property
    def linear(self) -> "Specification":
        """The same regression and family, without switching or restrictions."""
        mean, family = self.template.mean.without_switching(), jax.tree.map(lambda a: a[:1], self.template.family)
        return self._replace(
            template=self.template.replace(regimes=threshold(1), mean=mean, family=family, fixed=()), covariates=()
        )

    def batched(self, samples: int) -> Switching:
        """The template, repeated along a batch axis."""
        return jax.tree.map(lambda a: a[..., None] * np.ones(samples), self.template)


def _keeps_fixed(smaller: Switching, larger: Switching) -> bool:
    """Whether `smaller` fixes all that `larger` does, at the same values."""
    same_density = smaller.mean is larger.mean and smaller.family is larger.family
    if not larger.fixed or (same_density and not larger.has_fixed(larger.regimes)):
        return set(larger.fixed) <= set(smaller.fixed)

    def fixed_values(model: Switching, role: str) -> dict[str, np.ndarray]:
        return getattr(model, role).fixed_values(getattr(model.fixed_flags, role))

    def keeps(given: np.ndarray | None, wanted: np.ndarray) -> bool:
        if np.isnan(wanted).all():
            return True
        if given is None or given.shape[1:] != wanted.shape[1:]:
            return False
        given = given if len(given) == len(wanted) else given[:, None]
        return bool((np.isnan(wanted) | (given == wanted)).all())

    # With one regime, any parameters of the regime process give the same distribution.
    roles = {address.part for address in larger.fixed} - ({larger.regimes.role} if smaller.k == 1 else set())
    return all(
        keeps(fixed_values(smaller, role).get(name), wanted)
        for role in roles
        for name, wanted in fixed_values(larger, role).items()
    )


def nests(smaller: Specification, larger: Specification) -> bool:
    """Whether every distribution of `smaller` is known to be one of `larger`, or a limit of them."""
    inner, outer = smaller.template, larger.template
    if (smaller.regressors, inner.mean.memory) != (larger.regressors, outer.mean.memory):
        return False
    if not (outer.family.contains(inner.family) and _keeps_fixed(inner, outer)):
        return False
    return inner.k == 1 or (
        inner.k <= outer.k
        and outer.mean.contains(inner.mean)
        and outer.family.switches_where(inner.family)
        and set(smaller.covariates) <= set(larger.covariates)
        and outer.regimes.contains(inner.regimes, placement(smaller, larger))
    )


def is_regular_null(smaller: Specification, larger: Specification) -> bool:
    """Whether `smaller` lies in the interior of `larger` and identifies its parameters, so that chi-squared applies."""
    inner, outer = smaller.template, larger.template
    if not (inner.family.is_like(outer.family) and nests(smaller, larger)):
        return False
    return outer.regimes.is_regular_null(inner.regimes, placement(smaller, larger))


def is_sharp_limit(smaller: Specification, larger: Specification) -> bool:
    """Whether `smaller` is the threshold model that the latent regimes of `larger` tend to as their slopes grow."""
    inner, outer = smaller.template, larger.template
    alike = inner.k == outer.k > 1 and inner.family.is_like(outer.family)
    return alike and inner.regimes.is_observed and outer.regimes.has_threshold_limit


def placement(smaller: Specification, larger: Specification) -> tuple[int, ...]:
    """Where each covariate of `smaller` is among those of `larger`."""
    return tuple(map(larger.covariates.index, smaller.covariates))
