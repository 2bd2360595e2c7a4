"""The command `bayes`."""

import dataclasses
import warnings
from typing import Annotated, Any

from typer import Option

import jaxswitch as js
from jaxswitch.cli import options as shared
from jaxswitch.errors import FitWarning, InputError, one_of

_MODEL_OPTIONS = "z k variance trim degree bases prior_mean prior_shape prior_sd chains draws thin"


def _content(result: Any, splines: bool) -> dict[str, Any]:
    """The posterior's summaries, for JSON."""
    if splines:
        content = {
            "bases": result.sizes.to_dict(),
            "terms": result.terms.to_dict(),
            "knots": result.knots().to_dict("index"),
        }
    else:
        content = {"regimes": result.regimes.to_dict(), "delays": result.delays.to_dict()}
        content |= {"models": shared.records(result.models.head(20)), "orders": result.orders().to_numpy()}
        content |= {
            name: shared.records(getattr(result, name)().reset_index()) for name in ("thresholds", "coefficients")
        }
    content |= {name: getattr(result, name).to_dict() for name in ("inclusion", "acceptance")}
    return content | shared.fields_of(result, "max_rhat min_ess converged nobs notes")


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
    prior_sd: Annotated[float, Option(help="The prior standard deviation of a standardised coefficient.")] = 1.0,
    chains: Annotated[int, Option(help="The number of chains.")] = 4,
    draws: Annotated[int, Option(help="The number of draws kept from each chain.")] = 2000,
    thin: Annotated[int | None, Option(help="Steps between draws.  [default: more while chains disagree]")] = None,
    horizon: Annotated[int | None, Option(help="Add a model-averaged forecast of this many periods.")] = None,
) -> None:
    """Say how probable each lag, predictor and switch is. The formula lists the candidates."""
    splines = one_of("--model", model, ("threshold", "splines")) == "splines"
    model_class = js.BayesSplines if splines else js.BayesThreshold
    given = {name: value for name, value in shared.chosen(options, _MODEL_OPTIONS).items() if value is not None}
    if unsupported := given.keys() - {field.name for field in dataclasses.fields(model_class)}:
        raise InputError(f"--model {model} does not take --{min(unsupported)}.")
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # the output repeats them as notes
        result = model_class(formula, **given).fit(shared.data_of(file, options), seed=options["seed"])
    if horizon is None:
        shared.show(options, result, lambda: _content(result, splines))
    else:
        forecast = result.forecast(horizon, method="two-step", seed=options["seed"])
        rows = shared.records(forecast.to_frame().reset_index())
        shared.show(options, result, lambda: _content(result, splines) | {"forecasts": rows}, forecast)
