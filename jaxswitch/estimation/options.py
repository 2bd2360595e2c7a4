"""The options of a search and of a covariance, checked."""

import re
from collections.abc import Sequence
from typing import Any

from jaxswitch.core.estimation.settings import EM_STEPS, Effort, Options
from jaxswitch.core.inference.covariance import Covariance
from jaxswitch.errors import InputError, one_of, whole_number
from jaxswitch.models.mechanisms import shared_trim
from jaxswitch.models.stated import StatedModel, mechanisms_of


def shared_variance_ratio(models: Sequence[StatedModel]) -> float:
    """Return the loosest variance bound among the models.

    A model that sets none takes the strictest default, so latent regimes never get a threshold model's looser one.
    """
    default = max(model.default_variance_ratio for model in models)
    return float(min(model.variance_ratio or default for model in models))


def estimator_options(
    models: Sequence[StatedModel],
    effort: Effort,
    starts: int | None = None,
    method: Any = "auto",
    steps: int | None = None,
) -> Options:
    """Check the optimiser's settings, and return the estimator's options for these models.

    Models that are compared share the loosest of their bounds, so that they stay nested.
    """
    is_optax = hasattr(method, "init") and hasattr(method, "update")
    return Options(
        effort,
        None if starts is None else whole_number("starts", starts, 1, 100_000),
        method if is_optax else one_of("method", method, tuple(EM_STEPS)),
        shared_trim(mechanisms_of(models)),
        shared_variance_ratio(models),
        None if steps is None else whole_number("steps", steps, 1, 10_000_000),
        models[-1].order_by,
    )


def checked_seed(seed: int) -> int:
    return whole_number("seed", seed, 0, 2**32 - 1)


def checked_covariance(cov: str) -> Covariance:
    """Parse the name of a covariance estimator, such as "sandwich" or "hac(8)"."""
    if isinstance(cov, str) and (window := re.fullmatch(r"hac\((\d{1,6})\)", cov.lower().replace(" ", ""))):
        return Covariance("hac", int(window[1]))
    if isinstance(cov, str) and cov.lower().startswith("cluster"):
        raise InputError("Clustered errors are for a panel: give by, the units' column.")
    return Covariance(one_of("cov", cov, ("hessian", "opg", "sandwich", "hc1", "hac")))
