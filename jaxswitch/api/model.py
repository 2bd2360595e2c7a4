"""The model that users create and fit."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from jaxswitch.data.table import FrameTable, batch_table
from jaxswitch.data.weights import Dates, Weights, weighted
from jaxswitch.errors import whole_number
from jaxswitch.models.direct import direct_model
from jaxswitch.models.stated import StatedModel

if TYPE_CHECKING:
    from jaxswitch.api.fit import Fit
    from jaxswitch.estimation.batches import Fits

Method = Any  # "auto", "em", "bfgs", or an optax optimiser


class Model(StatedModel):
    """A regression whose coefficients, and perhaps variance, change with a regime.

    `switching` is "all" or lists the terms that switch. `error_ar=p` gives the errors an
    autoregression (Hamilton's form), which switches only if "error_ar" is listed. No variance may
    fall below `variance_ratio` times the largest: by default 0.001, or 1e-10 under a threshold.

    `formula` may list one formula for each regime. `family` is "gaussian", "t", "poisson" or your own
    Equinox module. `fixed` holds parameters, named as in a fit's `params`, at given values.
    """

    def direct(self, horizon: int, known: Sequence[str] = ()) -> Self:
        """The regression for `horizon` steps ahead: each variable's lags start there, unless it is `known`."""
        known = [known] if isinstance(known, str) else known
        return direct_model(self, whole_number("horizon", horizon, 1, 1000), known.__contains__)

    def fit(
        self,
        data: Any,
        *,
        seed: int = 0,
        starts: int | None = None,
        method: Method = "auto",
        steps: int | None = None,
        dates: str | None = None,
        exclude: Dates = None,
        weights: Weights = None,
    ) -> "Fit":
        """Maximum likelihood on one sample: a data frame, or a dict of columns.

        Starts are added while they disagree, unless `starts` fixes their number. The method "auto"
        takes a few EM steps and then BFGS steps, at most `steps` from each start. `exclude` sets
        dates aside, with the later rows that have them as lags. `weights` divide the rows' error variances.
        """
        design = self.design_for(weighted(FrameTable(data, dates), exclude, weights))
        from jaxswitch.api.fit import fit_one  # only now, so that a mistyped name is told before JAX loads

        return fit_one(self, design, seed, starts, method, steps)

    def fit_many(
        self,
        data: Any,
        *,
        seed: int = 0,
        starts: int | None = None,
        method: Method = "auto",
        steps: int | None = None,
        exclude: Dates = None,
        weights: Weights = None,
        progress: bool = True,
    ) -> "Fits":
        """Fit every sample of a batch: a dict of (samples, time) arrays, or a list of frames."""
        design = self.design_for(weighted(batch_table(data), exclude, weights))
        from jaxswitch.estimation.batches import fit_batch

        return fit_batch(self, design, seed, progress, starts, method, steps)
