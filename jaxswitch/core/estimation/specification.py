"""Models on one sample, and which of them contain which."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxswitch.core.models import templates
from jaxswitch.core.models.base import AbstractPart, AbstractRegimes
from jaxswitch.core.models.families.gaussian import Gaussian
from jaxswitch.core.models.regimes.latent import LatentRegimes
from jaxswitch.core.models.regimes.smooth import SmoothTransition
from jaxswitch.core.models.regimes.threshold import ThresholdRegimes
from jaxswitch.core.models.sample import Reads, Sample
from jaxswitch.core.models.simulate import Feedback
from jaxswitch.core.models.switching import Switching

KINDS = ("none", "independent", "markov", "threshold", "independent(z)", "markov(z)")
CONTAINS = {
    "none": (),
    "independent": ("none",),
    "markov": ("none", "independent"),
    "threshold": ("none",),
    "independent(z)": ("none", "independent", "threshold"),
    "markov(z)": KINDS[:-1],
    "smooth": ("none", "threshold"),
    "custom": ("none",),
}


class Specification(NamedTuple):
    """A model's shape, and the columns of a shared z and x that it reads."""

    template: Switching
    covariates: tuple[int, ...]
    regressors: tuple[int, ...]

    @property
    def kind(self) -> str:
        return self.template.regimes.kind

    @property
    def known(self) -> Any:
        """The thresholds that are given rather than estimated, if any."""
        regimes = self.template.regimes
        if isinstance(regimes, ThresholdRegimes):
            return regimes.thresholds if regimes.known else None
        return regimes.centre if isinstance(regimes, LatentRegimes) else None

    @property
    def reads(self) -> Reads:
        return Reads(self.regressors, self.covariates)

    def own(self, columns: Sample | Feedback) -> Any:
        """A sample or feedback with only this model's columns."""
        if isinstance(columns, Feedback):
            return columns.read_by(self.reads)
        return columns._replace(**self.reads.of(columns.x, columns.z, 1))

    def with_regimes(self, regimes: AbstractRegimes) -> "Specification":
        held = tuple(entry for entry in self.template.fixed if not hasattr(self.template.regimes, entry[0]))
        return Specification(
            self.template.replace(regimes=regimes, fixed=held), self.covariates * regimes.uses_z, self.regressors
        )

    @property
    def linear(self) -> "Specification":
        """Without switching or restrictions."""
        mean = self.template.mean
        template = templates.blank_model(
            None, [True] * len(mean.switches), error_ar=mean.memory, responses=max(mean.responses, default=1)
        )
        return Specification(
            template.replace(family=jax.tree.map(lambda a: a[:1], self.template.family)), (), self.regressors
        )

    def batched(self, samples: int) -> Switching:
        return jax.tree.map(lambda a: a[..., None] * np.ones(samples), self.template)


def _held_values(model: Switching) -> dict[str, np.ndarray]:
    """Each array by name, with NaN for what is estimated. All coefficients stand under "switching"."""
    marked = jax.tree.map(lambda values, held: np.where(held, values, np.nan), model, model.fixed_flags)
    values = {path[-1].name: leaf for path, leaf in jax.tree.leaves_with_path(marked)}
    common = np.repeat(values.pop("common")[None], model.k, axis=0)
    values["switching"] = np.concatenate([values["switching"], common], 1)[:, np.argsort(model.mean.switching_first)]
    if isinstance(model.regimes, ThresholdRegimes) and model.regimes.known:
        values["centres"] = np.asarray(model.regimes.thresholds)
    return values


def _keeps_held(a: Switching, b: Switching) -> bool:
    """Whether `a` holds all that `b` does, at the same values."""
    if not b.fixed or (a.mean is b.mean and a.family is b.family and not b.has_fixed(b.regimes)):
        return set(b.fixed) <= set(a.fixed)
    own = _held_values(a)

    def kept(field: str, wanted: np.ndarray) -> bool:
        if np.isnan(wanted).all() or (a.k == 1 and hasattr(b.regimes, field)):
            return True
        if field not in own or own[field].shape[1:] != wanted.shape[1:]:
            return False
        values = own[field] if len(own[field]) == len(wanted) else own[field][:, None]
        return bool((np.isnan(wanted) | (values == wanted)).all())

    return all(kept(*pair) for pair in _held_values(b).items() if pair[0] != "centres" or b.has_fixed(b.regimes))


def _same_code(a: AbstractPart, b: AbstractPart) -> bool:
    return type(a) is type(b) and getattr(a, "blueprint", None) == getattr(b, "blueprint", None)


def _rule_within(smaller: Specification, larger: Specification) -> bool:
    a, b = smaller.template.regimes, larger.template.regimes
    if smaller.kind not in (larger.kind, *CONTAINS[larger.kind]) or not set(smaller.covariates) <= set(
        larger.covariates
    ):
        return False
    if isinstance(b, SmoothTransition):
        return b.shape == getattr(a, "shape", "logistic")
    if larger.kind == "custom":
        return _same_code(a, b) and smaller.covariates == larger.covariates
    free = larger.known is None or smaller.known is larger.known
    if not (free or (smaller.known is not None and np.isin(smaller.known, larger.known).all())):
        return False
    if not isinstance(b, LatentRegimes):
        return True
    if not isinstance(a, LatentRegimes):
        return not b.fixed_probabilities and b.given_initial is None and b.initial_logits is None
    return (
        (a.link, a.given_initial, a.initial_logits is None) == (b.link, b.given_initial, b.initial_logits is None)
        and a.ages in (1, b.ages)
        and a.exogenous >= b.exogenous
        and (
            not b.fixed_probabilities
            or ((a.rows, a.k) == (b.rows, b.k) and set(b.fixed_probabilities) <= set(a.fixed_probabilities))
        )
    )


def nests(smaller: Specification, larger: Specification) -> bool:
    """Whether every distribution of `smaller` is known to be one of `larger`, or a limit of them."""
    a, b = smaller.template, larger.template
    same_law = _same_code(a.family, b.family) or (type(a.family) is Gaussian and isinstance(b.family, Gaussian))
    if (smaller.regressors, a.mean.memory) != (larger.regressors, b.mean.memory) or not (
        same_law and _keeps_held(a, b)
    ):
        return False
    return smaller.kind == "none" or (
        a.k <= b.k
        and all(np.less_equal(a.mean.switches, b.mean.switches))
        and (len(a.mean.ar) > 1) <= (len(b.mean.ar) > 1)
        and a.family.switches <= b.family.switches
        and _rule_within(smaller, larger)
    )


def placement(smaller: Specification, larger: Specification) -> tuple[int, ...]:
    """Where each covariate of `smaller` is among those of `larger`."""
    return tuple(map(larger.covariates.index, smaller.covariates))
