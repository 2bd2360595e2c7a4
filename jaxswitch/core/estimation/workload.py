"""What kind of work a model's fit is, which decides the size of its blocks and its device."""

from collections.abc import Sequence

from jaxswitch.core.estimation.least_squares import least_squares_is_exact
from jaxswitch.core.estimation.specification import Specification
from jaxswitch.core.models.panel import has_effects
from jaxswitch.core.models.switching import Switching
from jaxswitch.core.numerics.filter import MOST_PARALLEL_STATES
from jaxswitch.core.runtime.plan import Workload


def by_least_squares(specs: Sequence[Specification]) -> bool:
    """Whether least squares fits every one of `specs`, so that none needs a multistart search."""
    templates = [spec.template for spec in specs]
    return all(
        model.regimes.is_observed and (least_squares_is_exact(model) or has_effects(model)) for model in templates
    )


def _loops_over_time(model: Switching) -> bool:
    """Whether any part of a fit must take the periods in turn, even on a GPU."""
    has_parallel_filter = model.chain.count == model.k <= MOST_PARALLEL_STATES or not model.remembers
    has_other_loop = model.regimes.has_hysteresis_limit or model.fixes_labels or model.has_subclassed_part
    return has_other_loop or not (model.has_fast_paths and has_parallel_filter)


def workload_of(specs: Sequence[Specification], samples: int, rows: int) -> Workload:
    """The job of fitting `specs` to a batch."""
    return Workload(samples, rows, by_least_squares(specs), any(_loops_over_time(spec.template) for spec in specs))
