"""A design's samples as the blocks of arrays that the estimator takes, once they are known to suit the models."""

import math
from collections.abc import Sequence

import numpy as np

from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.models.sample import Sample
from jaxswitch.core.runtime.batching import padded_length
from jaxswitch.core.runtime.resident import Resident
from jaxswitch.data.design import Arrays, Design
from jaxswitch.data.variation import Checks
from jaxswitch.errors import InputError

MOST_VALUES = 2**25  # the limit on rows times states, and on rows times a quarter of the squared columns


def checked_arrays(design: Design, specs: Sequence[Specification], samples: np.ndarray, skip: int = 0) -> Arrays:
    """Return the arrays of these samples, or raise if a model cannot be fitted to them.

    A sample may have too few or too many rows, too little variation, or weights that the family cannot take. At least
    `skip` leading rows only supply lags.
    """
    arrays = design.arrays(samples)
    if any(spec.template.remembers and spec.covariates for spec in specs):
        design.refuse_missing_z(samples)
    refuse_unsuitable(design, specs, arrays, samples, max(skip, *(spec.template.presample for spec in specs)))
    return arrays


def refuse_unsuitable(
    design: Design, specs: Sequence[Specification], arrays: Arrays, samples: np.ndarray, skip: int
) -> None:
    """Make the checks of `checked_arrays`."""
    observed, responses = arrays.in_likelihood(skip).sum(0), len(design.responses)
    shortest = int(observed.argmin())
    for spec in specs:
        template, usable = spec.template, int(observed[shortest])
        if arrays.scale is not None and not (template.family.iid_shocks or template.family.shape_switches):
            raise InputError("Weights rescale a row's error, and this family has none: set rows aside with exclude.")
        rows_for_parameters = math.ceil(template.nparams / responses)
        needed = max(rows_for_parameters + 2 * template.k, template.k * template.min_rows)
        if usable < needed:
            raise InputError(
                f"Too few rows{design.table.mention(samples[shortest])}: {usable} are left after lags and missing "
                f"values, and this model needs at least {needed}."
            )
        width = max(
            template.chain.count,
            template.k**2 * template.regimes.ages,
            (len(template.mean.switches) + responses) ** 2 // 4,
        )
        if len(arrays.observed) > (most := MOST_VALUES // width):
            raise InputError(f"The sample has {len(arrays.observed):,} rows, and the limit for this model is {most:,}.")
    design.check_variation(arrays, checks_for(specs, skip), samples)


def checks_for(specs: Sequence[Specification], skip: int) -> Checks:
    """What these models require of their columns."""
    discrete = any(spec.template.family.discrete for spec in specs)
    joint_x = tuple(sorted({spec.regressors for spec in specs}))
    joint_z = tuple(sorted({spec.covariates for spec in specs if spec.template.regimes.has_threshold_limit}))
    trials = max(specs, key=lambda spec: hasattr(spec.template.family, "common_trials"))
    limits = getattr(trials.template.family, "common_trials", None), *trials.for_family
    return Checks(skip, joint_x, joint_z, discrete, *limits)


def padded(arrays: Arrays, skip: int, length: int) -> Sample:
    """Return the arrays as a block of samples, padded to the standard length for `length` rows.

    Samples of similar lengths then share compiled code. The mask leaves out the padding and the first `skip` rows.
    """

    def pad(values: np.ndarray, filler: float = 0.0) -> np.ndarray:
        return np.concatenate([values, np.full((padded_length(length) - len(values), *values.shape[1:]), filler)])

    mask = arrays.in_likelihood(skip)
    if isinstance(arrays.y, Resident):  # such samples have no gaps, so one column is their mask
        return Sample(*arrays[:3], np.broadcast_to(pad(mask[:, :1]), (len(arrays.y), mask.shape[1])))
    block = Sample(*map(pad, arrays[:3]), pad(mask))
    return block if arrays.scale is None else block.weighted(pad(arrays.scale, 1.0))
