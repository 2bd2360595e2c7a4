"""The model that users create and fit."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from jaxswitch.data.panel import one_sample
from jaxswitch.data.table import batch_table
from jaxswitch.data.units import UnitsTable
from jaxswitch.data.weights import Dates, Weights, weighted
from jaxswitch.errors import whole_number
from jaxswitch.models.direct import direct_model
from jaxswitch.models.stated import StatedModel

if TYPE_CHECKING:
    from jaxswitch.api.fit import Fit
    from jaxswitch.api.fits import Fits

Method = Any  # "auto", "em", "bfgs", or an optax optimiser


class Model(StatedModel):
    """A regression whose coefficients, and perhaps its variance, change with a regime.

    Args:
        formula: A formula such as "y ~ x + lags(y, 2)", or a list with one formula for each regime.
        mechanism: How the regime arises: `Threshold`, `Smooth`, `Independent`, `Markov` or `Custom`. Without one, the
            model has a single regime.
        switching: "all", "none", or a list of the terms whose coefficients switch. The list may add "df" or "skew",
            as in ["all", "df"].
        variance: "common" for one error variance, "switching" for one in each regime, or "garch" or "gjr" for a
            GARCH(1, 1) recursion in each regime, without or with a leverage effect.
        error_ar: The order of an autoregression in the errors, which gives Hamilton's form of the model. Its
            coefficients switch only if `switching` lists "error_ar".
        variance_ratio: The lower bound on each regime's variance, as a fraction of the largest. By default it is 0.001,
            or 1e-10 under a threshold.
        family: The distribution of the response: "gaussian", "t", "skewed t", "poisson", "negative binomial",
            "binomial" or "beta-binomial"; a plain Equinox module with a method `log_density(y, location)`; or an
            instance of a subclass of `core.AbstractFamily`.
        fixed: The values at which to fix parameters, by their names in a fit's `params`, as in {"x[0]": 0}.
        common: The GARCH parameters that the regimes share, from "omega", "alpha", "leverage" and "beta"; or
            "variance" for all of them.
        trials: For the binomial families, the number of trials, or the column or term that holds it. The default is 1.
        order_by: "mean" or "variance", to number latent regimes by that. By default it is the mean, unless they differ
            mainly in variance.
        effects: For a panel, the fixed effects to absorb: "unit", "period" or "both". Without them it is pooled.
        chain: For a panel with latent regimes, "own" if each unit has its own, or "shared" if all are in the same one.

    References:
        Hamilton (1989), "A new approach to the economic analysis of nonstationary time series and the business cycle",
        Econometrica, for `error_ar`.
        Haas, Mittnik and Paolella (2004), "A new approach to Markov-switching GARCH models", Journal of Financial
        Econometrics, for "garch".
        Hansen (1999), "Threshold effects in non-dynamic panels", Journal of Econometrics, for `effects`.
    """

    def direct(self, horizon: int, known: Sequence[str] = ()) -> Self:
        """Return the regression for a direct forecast, in which each variable's lags start at `horizon`.

        Args:
            horizon: The number of periods ahead.
            known: The variables whose future values are known. Their terms stay as they are.

        Returns:
            A `Model` with its lags shifted back, in the formula and in z.
        """
        known = [known] if isinstance(known, str) else known
        return direct_model(self, whole_number("horizon", horizon, 1, 1000), known.__contains__)

    def fit(
        self,
        data: Any,
        *,
        by: str | None = None,
        seed: int = 0,
        starts: int | None = None,
        method: Method = "auto",
        steps: int | None = None,
        dates: str | None = None,
        exclude: Dates = None,
        weights: Weights = None,
    ) -> "Fit":
        """Fit the model to one series, or to all the units of a panel, by maximum likelihood.

        Args:
            data: A data frame, or a dict of columns.
            by: For a panel in long form, the column that holds the units. A (unit, period) index needs none.
            seed: The seed of the random starting values.
            starts: The number of random starts, which come on top of those from fitted submodels. By default, starts
                are added until enough of them agree on the best optimum, or a cap is reached.
            method: The optimiser. "auto" takes a few EM steps and then BFGS steps, and "em" or "bfgs" uses one kind
                alone. An optax optimiser may take their place.
            steps: The most steps to take from each start.
            dates: The name of the column that holds the dates, or how to read them, as for `read`.
            exclude: Dates to leave out of the likelihood, such as "2020Q2", "2020-03..2020-06" or a list. The later
                rows that have them as lags are left out too.
            weights: Weights that divide the rows' error variances: a column's name, a Series, a number for each row, or
                a dict by date.

        Returns:
            A `Fit`. If its estimates should not be read at face value, a `FitWarning` says why.
        """
        design = self.design_for(weighted(one_sample(data, dates, by), exclude, weights))
        from jaxswitch.api.fit import fit_one  # imported late, to report a mistyped name before JAX loads

        return fit_one(self, design, seed, starts, method, steps)

    def fit_many(
        self,
        data: Any,
        *,
        by: str | None = None,
        seed: int = 0,
        starts: int | None = None,
        method: Method = "auto",
        steps: int | None = None,
        dates: str | None = None,
        exclude: Dates = None,
        weights: Weights = None,
        progress: bool = True,
    ) -> "Fits":
        """Fit the model to every sample of a batch, or to each unit of a panel.

        Args:
            data: A dict of (samples, time) arrays, in which a one-dimensional array serves every sample; a list of
                data frames of any lengths; or a panel in long form.
            by: The panel's column of units. A unit that cannot be fitted is listed in the result's `skipped`.
            seed: The seed of the random starting values, which is the same for every sample.
            starts: The number of random starts for each sample, which come on top of those from fitted submodels. By
                default a batch gets fewer than a single fit.
            method, steps: The optimiser and its most steps, as for `fit`.
            dates, exclude, weights: The dates' column, the rows to set aside and the rows' weights, as for `fit`.
            progress: Whether to show a progress bar.

        Returns:
            A `Fits`, with one result for each sample.
        """
        table = UnitsTable.of(data, by, dates) or batch_table(data, dates)
        design = self.design_for(weighted(table, exclude, weights))
        from jaxswitch.api.fits import fit_batch

        return fit_batch(self, design, seed, progress, starts, method, steps)
