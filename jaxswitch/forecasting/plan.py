"""How forecasts are to be made."""

from typing import NamedTuple

from jaxswitch.errors import InputError, one_of, true_or_false, whole_number
from jaxswitch.estimation.problem import checked_seed

METHODS = ("iterated", "direct", "two-step")
MOST_STEPS, MOST_DIRECT_STEPS = 10_000, 200
MOST_DRAWS = 50_000_000  # steps times paths times responses


class Plan(NamedTuple):
    steps: int
    method: str
    paths: int
    seed: int
    x_lags: int
    levels: bool

    def checked(self, responses: int) -> "Plan":
        method = one_of("method", self.method, METHODS)
        steps = whole_number("The horizon", self.steps, 1, MOST_DIRECT_STEPS if method == "direct" else MOST_STEPS)
        paths = whole_number("paths", self.paths, 2, MOST_DRAWS // steps // responses)
        if self.levels and method == "direct":
            raise InputError("A direct forecast has no paths to add up to levels: model the level itself.")
        x_lags = whole_number("x_lags", self.x_lags, 1, 100)
        return Plan(steps, method, paths, checked_seed(self.seed), x_lags, true_or_false("levels", self.levels))
