"""Deciding whether a test must allow for autocorrelated errors, and estimating their autoregression."""

from typing import Any

import numpy as np

from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.inference.bootstrap import Bootstrap
from jaxswitch.core.inference.sieve import Sieve, moves_slowly, residuals_of, sieve_of
from jaxswitch.core.models.panel import Panel
from jaxswitch.core.runtime.compilation import compiled
from jaxswitch.core.runtime.pytrees import index_batch
from jaxswitch.core.runtime.resident import Resident, resident
from jaxswitch.data.terms import variables_read
from jaxswitch.estimation.options import estimator_options
from jaxswitch.estimation.problem import Problem

# A study's samples stay on the device. For other samples, compiling would take far longer than NumPy does.
_ON_DEVICE: tuple[Any, ...] = compiled(moves_slowly), resident(residuals_of), compiled(sieve_of)
_ON_HOST: tuple[Any, ...] = moves_slowly, compiled(residuals_of), sieve_of


def sieve_for(problem: Problem, draws: str | None, null: Specification, alternative: Specification) -> Sieve | None:
    """The errors' autoregression, if the alternative's z is time or another slowly moving exogenous variable.

    It is None otherwise, and also if the user chose `draws`, or the model has `error_ar` or has no residuals.
    """
    design, template, block = problem.design, alternative.template, problem.block
    if isinstance(template, Panel):  # its draws take whole units
        return None
    if draws or problem.skip or not template.resamples or template.regimes.is_latent or template.k == 1:
        return None
    variables = {
        i: {name for name, _ in variables_read(design.covariates[i].expression)} for i in alternative.covariates
    }
    exogenous = [i for i, names in variables.items() if names.isdisjoint(design.response_variables)]
    if not exogenous:
        return None
    is_slow, residuals, sieve = _ON_DEVICE if isinstance(block.z, Resident) else _ON_HOST
    z = block.z.take(np.array(exogenous), 1)
    if not is_slow(z, block.mask).any():
        return None
    # A smooth transition's threshold limit stands in for it, and is far quicker to fit.
    specs = [
        spec.with_regimes(spec.template.regimes.submodels()[-1]) if spec.template.regimes.blends else spec
        for spec in (null, alternative)
    ]
    fitter = Bootstrap(specs, block, problem.length, estimator_options(problem.models, "batch"), 0, 0)
    breaks, coefficients = max(template.k - null.template.k, 1), sum(template.mean.switches)

    def of_block(indices: np.ndarray, _: np.ndarray) -> list[Sieve]:
        indices = indices if block.mask.shape[1] > 1 else indices[:1]  # a block repeats a single sample
        models = tuple(index_batch(fitter.observed[fitter.place(spec)].model, indices) for spec in specs)
        samples = tuple(spec.select_columns(index_batch(block, indices)) for spec in specs)
        return [sieve(*residuals(models, samples), *index_batch((z, block.mask), indices), breaks, coefficients)]

    return fitter.each_block(of_block)[0]
