"""The options of a forecast, and their limits."""

from typing import NamedTuple

from jaxswitch.errors import InputError, one_of, true_or_false, whole_number
from jaxswitch.estimation.options import checked_seed

METHODS = ("iterated", "direct", "two-step")
MAX_STEPS, MAX_DIRECT_STEPS = 10_000, 200
MAX_DRAWS = 50_000_000  # steps times paths times responses


class ForecastOptions(NamedTuple):
    """The options that forecasts and backtests share."""

    steps: int  # the horizon
    method: str  # one of `METHODS`
    paths: int  # how many are simulated
    seed: int
    x_lags: int  # the order of the autoregressions that forecast exogenous variables in the two-step method
    levels: bool  # whether to forecast y where the response is a difference of y

    def checked(self, responses: int) -> "ForecastOptions":
        """Return the plan validated for a model with this many responses, or raise an `InputError`."""
        method = one_of("method", self.method, METHODS)
        steps = whole_number("The horizon", self.steps, 1, MAX_DIRECT_STEPS if method == "direct" else MAX_STEPS)
        paths = whole_number("paths", self.paths, 2, MAX_DRAWS // steps // responses)
        if self.levels and method == "direct":
            raise InputError("A direct forecast has no paths to add up to levels: model the level itself.")
        x_lags = whole_number("x_lags", self.x_lags, 1, 100)
        return ForecastOptions(
            steps, method, paths, checked_seed(self.seed), x_lags, true_or_false("levels", self.levels)
        )
