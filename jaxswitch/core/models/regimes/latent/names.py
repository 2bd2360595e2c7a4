"""The named parameters of a latent regime: how they are reported, fixed and given."""

import itertools
import math
from collections.abc import Mapping
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
import scipy.special

from jaxswitch.core.models.base import filled
from jaxswitch.core.models.parameters import Address, Labels, Natural, Parameter, numbered
from jaxswitch.core.models.regimes.base import PROBABILITY_NAME, SharpRule
from jaxswitch.core.models.regimes.latent.probabilities import AbstractLatent, with_base
from jaxswitch.core.numerics.filter import softmax
from jaxswitch.core.runtime.arrays import Array
from jaxswitch.errors import InputError

_NEVER = -700.0  # the log odds of a probability of zero


def _logits(probabilities: np.ndarray, what: str) -> np.ndarray:
    """The log odds against regime 0, of rows in which one NaN stands for the probability that is left."""
    rest = 1 - np.nansum(probabilities, axis=-1, keepdims=True)
    probabilities = np.where(np.isnan(probabilities), rest, probabilities)
    if (probabilities < -1e-12).any():
        raise InputError(f"The {what} probabilities must not be negative, nor sum to more than 1.")
    logs = np.log(probabilities, out=np.full(probabilities.shape, _NEVER), where=probabilities > 0)
    return logs[..., 1:] - logs[..., :1]


def _sharp_rule(coefficients: np.ndarray, z: np.ndarray) -> SharpRule:
    """From one row's (regime - 1, 1 + covariate) coefficients, and the sample's (time, covariate) z."""
    coefficients = np.pad(coefficients, ((1, 0), (0, 0)))
    importance = np.abs(coefficients[:, 1:]).max(0) * z.std(0)
    covariate = int(importance.argmax())
    chosen = (coefficients[:, 0] + z[z[:, covariate].argsort()] @ coefficients[:, 1:].T).argmax(1)
    regimes = [int(regime) for regime, _ in itertools.groupby(chosen)]
    if len(regimes) > 1 and (importance > 1e-9 * importance.max()).sum() > 1:
        return SharpRule(None, regimes, [], coefficients[1:] / np.abs(coefficients[:, 1 + covariate]).max())
    steps = np.diff(coefficients[regimes], axis=0)
    return SharpRule(covariate, regimes, list(-steps[:, 0] / steps[:, 1 + covariate]), coefficients[1:])


class AbstractLatentNames(AbstractLatent):
    """Constant probabilities are reported as such, and those that vary by their logit or probit coefficients."""

    at_sharp_limit: ClassVar = {"line": math.nan, "sigma_z": 0.0}

    @property
    def _varies(self) -> bool:
        return self.uses_z or self.ages > 1

    def natural(self) -> dict[str, Array]:
        values, full = {}, self.full_coefficients
        if self.fixed_probabilities:  # each row is relative to its first regime whose probability is free
            bases = np.isnan(self.fixed_matrix).argmax(1)
            full = full - with_base(full, 1)[np.arange(self.rows), bases][:, None]
        if self.initial_logits is not None:
            values["initial"] = softmax(with_base(self.initial_logits, 0), 0)
        if not self.uses_z:
            probabilities = self.transition_matrix(jnp.zeros((0, *self._batch)))
            stays = jnp.stack([probabilities[j % self.rows, j] for j in range(self.k)])
            values |= {"probabilities": probabilities, "durations": 1 / (1 - stays)}
        elif full.shape[1:3] == (1, 2):
            values |= {"thresholds": -full[:, 0, 0] / full[:, 0, 1], "sigma_z": 1 / full[:, 0, 1]}
        return values | ({"line": full} if self._varies else {})

    def _transition(self, row: int, regime: int) -> str:
        return f"[{row}->{regime}]" if self.rows > 1 else f"[{regime}]"

    def _of_row(self, row: int) -> str:
        return f"[from {row}]" if self.rows > 1 else ""

    def _probability(self, row: int, regime: int) -> Parameter:
        given = any(fixed[:2] == (row, regime) for fixed in self.fixed_probabilities)
        return Parameter(f"p{self._transition(row, regime)}", "probabilities", (row, regime), given=given)

    def _row_probabilities(self, row: int) -> list[Parameter]:
        """All but one, which the others imply. That is never a fixed one, nor that of staying if another will do."""
        free = np.flatnonzero(np.isnan(self.fixed_matrix[row])).tolist()
        implied = free[:1] if self.rows == 1 else ([regime for regime in free if regime != row] or free)[-1:]
        return [self._probability(row, regime) for regime in range(self.k) if regime not in implied]

    def _row_coefficients(self, labels: Labels, row: int) -> list[Parameter]:
        first_term, named = int(self.centre is not None), []
        for regime in np.flatnonzero(np.isnan(self.fixed_matrix[row]))[1:].tolist():
            for i, term in list(enumerate(["Intercept", *labels.covariates]))[first_term:]:
                # Beside fixed probabilities a row is reported against another regime than it is stored against.
                stored = Address(self.role, "coefficients", (row, regime - 1, i - first_term))
                address = None if self.fixed_probabilities else stored
                name = f"{self.link}{self._transition(row, regime)}.{term}"
                named.append(Parameter(name, "line", (row, regime - 1, i), address, tested=True))
        return named

    def _further_parameters(self) -> list[Parameter]:
        """Those that belong to no row."""
        return [] if self.initial_logits is None else numbered("initial", "initial", self.k)[1:]

    def parameters(self, labels: Labels) -> list[Parameter]:
        named = []
        for row in range(self.rows):
            named += self._row_coefficients(labels, row) if self._varies else self._row_probabilities(row)
        return named + self._further_parameters()

    def restated_parameters(self, labels: Labels, row: int) -> list[Parameter]:
        """F(a + b z) as F((z - threshold) / sigma_z), where there are two regimes and one z."""
        if (self.k, self.columns) != (2, 1) or self.fixed_probabilities or self.ages > 1:
            return []
        sigma_z = Parameter(f"sigma_z{self._of_row(row)}", "sigma_z", (row,))
        if self.centre is not None:
            return [sigma_z]
        return [Parameter(f"threshold{self._of_row(row)}", "thresholds", (row,)), sigma_z]

    def derived_parameters(self, labels: Labels) -> list[Parameter]:
        if self.uses_z:
            return [parameter for row in range(self.rows) for parameter in self.restated_parameters(labels, row)]
        transitions = itertools.product(range(self.rows), range(self.k))
        return [*itertools.starmap(self._probability, transitions), *numbered("duration", "durations", self.k)]

    # The sharp limit

    def sharp_rules(self, natural: Natural, sharp: Array, z: np.ndarray) -> dict[int, SharpRule]:
        return {int(row): _sharp_rule(np.asarray(natural.line)[row], z) for row in np.flatnonzero(sharp)}

    def _sharp_parameters(self, labels: Labels, row: int, rule: SharpRule) -> list[Parameter]:
        if len(rule.regimes) == 1:
            return [Parameter(f"p{self._transition(row, rule.regimes[0])}", constant=1.0)]
        boundaries = {}
        if rule.covariate is None:
            for parameter in self._row_coefficients(labels, row):
                boundaries[parameter.name.replace(self.link, "boundary", 1)] = rule.coefficients[parameter.position[1:]]
        elif self.centre is None:
            for parameter, value in zip(numbered("threshold", "", len(rule.thresholds)), rule.thresholds):
                boundaries[parameter.name + self._of_row(row)] = value
        boundaries[f"sigma_z{self._of_row(row)}"] = 0.0
        return [Parameter(name, constant=value) for name, value in boundaries.items()]

    def fitted_parameters(self, labels: Labels, natural: Natural, sharp: Array, z: np.ndarray) -> list[Parameter]:
        """A row at its sharp limit is given by its thresholds and sigma_z = 0, not by infinite slopes."""
        if not (rules := self.sharp_rules(natural, sharp, z)):
            return self.parameters(labels)
        named = []
        for row in range(self.rows):
            is_sharp = row in rules
            named += (
                self._sharp_parameters(labels, row, rules[row]) if is_sharp else self._row_coefficients(labels, row)
            )
        return named + self._further_parameters()

    # Values by name

    def without_restatements(self, labels: Labels, values: dict[Parameter, float]) -> dict[Parameter, float]:
        values = dict(values)
        for row in range(self.rows):
            restated = self.restated_parameters(labels, row)
            if restated and all(parameter in values for parameter in restated):
                *threshold, sigma = (values.pop(parameter) for parameter in restated)
                if sigma == 0:
                    raise InputError("With sigma_z = 0 the model is a Threshold: state it as one.")
                coefficients = [-threshold[0] / sigma, 1 / sigma] if threshold else [1 / sigma]
                values |= dict(zip(self._row_coefficients(labels, row), coefficients))
        return values

    def with_values(self, values: Mapping[Parameter, float]) -> Self:
        process = self.with_stored(values)
        if any(parameter.field == "probabilities" for parameter in values):
            intercepts = _logits(filled(self.fixed_matrix, values, "probabilities"), "transition")
            if self.link == "probit":  # which, without z, only two endogenous regimes have
                intercepts = np.clip(scipy.special.ndtri(scipy.special.expit(intercepts)), -40, 40)
            process = process.replace(coefficients=intercepts[:, :, None])
        elif self.fixed_probabilities and self._varies:
            process = process.replace(coefficients=filled(np.zeros(self.coefficients.shape), values, "line"))
        if self.initial_logits is not None:
            initial = filled(np.full(self.k, np.nan), values, "initial")
            process = process.replace(initial_logits=_logits(initial, "initial"))
        return process

    def with_fixed_probabilities(self, probabilities: Mapping[str, float]) -> Self:
        if self.link != "logit":
            return super().with_fixed_probabilities(probabilities)
        matrix = np.full((self.rows, self.k), np.nan)
        for name, value in probabilities.items():
            row, regime = PROBABILITY_NAME.findall(name)[0]
            if bool(row) != (self.rows > 1) or max(int(row or 0), int(regime)) >= self.k:
                example = "p[0->1]" if self.rows > 1 else "p[1]"
                raise InputError(f"The model has no {name}: write {example}, with regimes from 0 to {self.k - 1}.")
            if not 0 <= value <= 1 or (0 < value < 1 and self._varies):
                raise InputError(
                    f"{name} must be a probability, and 0 or 1 if it would vary with z or age; got {value}."
                )
            matrix[int(row or 0), int(regime)] = value
        for row in matrix:
            if np.nansum(row) > 1 + 1e-9 or (np.isfinite(row).all() and row.sum() < 1 - 1e-9):
                raise InputError(f"Fixed probabilities of one row sum to {np.nansum(row):g}, where all must sum to 1.")
            row[np.isnan(row) & (np.nansum(row) > 1 - 1e-9)] = 0
        if self._varies:
            matrix[matrix == 1] = np.nan  # the zeros beside it say the same
        self._refuse_unreachable(matrix)
        fixed = tuple((int(i), int(j), float(matrix[i, j])) for i, j in np.argwhere(np.isfinite(matrix)))
        return self.replace(fixed_probabilities=fixed)

    def _refuse_unreachable(self, fixed: np.ndarray) -> None:
        if self.initial_logits is not None:
            return
        possible = np.broadcast_to(fixed != 0, (self.k, self.k)) | np.eye(self.k, dtype=bool)
        reaches = np.linalg.matrix_power(possible, self.k)
        reached = reaches.all(0) if self.given_initial is None else reaches[np.array(self.given_initial) > 0].any(0)
        if not reached.all():
            advice = ": say where the chain starts, as in Markov(initial=[1, 0, ...])" if self.rows > 1 else ""
            raise InputError(f"With these fixed probabilities regime {reached.argmin()} never occurs{advice}.")
