"""The command bayes."""

import dataclasses
import warnings
from typing import Annotated, Any

from typer import Option

import jaxswitch as js
from jaxswitch.cli import options as shared
from jaxswitch.errors import FitWarning, InputError, one_of

_OPTIONS = "z k variance trim degree bases prior_mean prior_shape prior_sd chains draws thin"


def _content(result: Any, splines: bool) -> dict[str, Any]:
    if splines:
        own = {
            "bases": result.sizes.to_dict(),
            "terms": result.terms.to_dict(),
            "knots": result.knots().to_dict("index"),
        }
    else:
        own = {"regimes": result.regimes.to_dict(), "delays": result.delays.to_dict()}
        own |= {"models": shared.records(result.models.head(20)), "orders": result.orders().to_numpy()}
        own |= {name: shared.records(getattr(result, name)().reset_index()) for name in ("thresholds", "coefficients")}
    own |= {name: getattr(result, name).to_dict() for name in ("inclusion", "acceptance")}
    return own | shared.fields_of(result, "max_rhat min_ess converged nobs notes")


@shared.taking(f"z {shared.RUN}")
def bayes(
    options: shared.Options,
    file: shared.File,
    formula: shared.Formula,
    model: Annotated[str, Option(help="threshold or splines.")] = "threshold",
    k: Annotated[int | None, Option(help="The most regimes.  [default: 3]")] = None,
    variance: Annotated[str | None, Option(help="switching or common.  [default: switching]")] = None,
    trim: Annotated[float | None, Option(help="The least share of rows in a regime, or under a basis.")] = None,
    degree: Annotated[int | None, Option(help="For splines: the most variables in a product.  [default: 2]")] = None,
    bases: Annotated[int | None, Option(help="For splines: the most products.  [default: 16]")] = None,
    prior_mean: Annotated[float, Option(help="The Poisson mean of a lag order, or of the number of bases.")] = 2.0,
    prior_shape: Annotated[float | None, Option(help="The shape of a gamma prior on that mean.")] = None,
    prior_sd: Annotated[float, Option(help="Of a standardised coefficient.")] = 1.0,
    chains: int = 4,
    draws: Annotated[int, Option(help="Kept from each chain.")] = 2000,
    thin: Annotated[int | None, Option(help="Steps between draws.  [default: more while chains disagree]")] = None,
    horizon: Annotated[int | None, Option(help="Add a model-averaged forecast of so many periods.")] = None,
) -> None:
    """Say how probable each lag, predictor and switch is. The formula lists the candidates."""
    splines = one_of("--model", model, ("threshold", "splines")) == "splines"
    kind = js.BayesSplines if splines else js.BayesThreshold
    given = {name: value for name, value in shared.chosen(options, _OPTIONS).items() if value is not None}
    for name in given.keys() - {field.name for field in dataclasses.fields(kind)}:
        raise InputError(f"--model {model} does not take --{name}.")
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # the output repeats them as notes
        result = kind(formula, **given).fit(shared.data_of(file, options), seed=options["seed"])
    ahead = [] if horizon is None else [result.forecast(horizon, method="two-step", seed=options["seed"])]
    more = {"forecasts": shared.records(ahead[0].to_frame().reset_index())} if ahead else {}
    shared.show(options, result, lambda: _content(result, splines) | more, *ahead)
