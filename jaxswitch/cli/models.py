"""The commands fit and compare."""

import warnings
from typing import Annotated

from typer import Option

import jaxswitch as js
from jaxswitch.cli import options as shared
from jaxswitch.errors import FitWarning, one_of

_INTERVALS = ("delta", "profile", "bootstrap")


@shared.taking(f"model {shared.MODEL} starts {shared.RUN}")
def fit(
    options: shared.Options,
    file: shared.File,
    formula: shared.Formula,
    variance_ratio: Annotated[float, Option(help="The least ratio of one variance to another.")] = 1e-3,
    cov: Annotated[str, Option(help="Standard errors: hessian, opg, sandwich, hc1 or hac.")] = "hessian",
    interval: Annotated[str | None, Option(help="Add 95% intervals: delta, profile or bootstrap.")] = None,
    method: Annotated[str, Option(help="auto, em or bfgs.")] = "auto",
) -> None:
    """Fit one model and print its summary."""
    stated = shared.model_of(options["model"], options)
    from jaxswitch.report.text import label  # only now, so that --help does not load pandas

    with warnings.catch_warnings(action="ignore", category=FitWarning):  # the output repeats them as notes
        result = stated.fit(shared.read(file, options), **shared.chosen(options, "seed starts method"))
    intervals = None
    if interval is not None:
        intervals = result.conf_int(method=one_of("--interval", interval, _INTERVALS), cov=cov, seed=options["seed"])
    if not options["json"]:
        return print(result.summary(cov), *[] if intervals is None else [intervals.to_string(na_rep="-")], sep="\n\n")
    more = dict(
        model=stated.kind,
        breaks=[label(date) for date in result.breaks] if result.threshold_variable == "time" else None,
        intervals=None if intervals is None else intervals[["lower", "upper"]].to_dict("index"),
        params=result.params.to_dict(),
        se=result.standard_errors(cov).to_dict(),
        transition_matrix=result.transition_matrix.to_numpy().tolist(),
        expected_durations=result.expected_durations.tolist(),
    )
    shared.print_json(
        shared.fields_of(result, "loglike nobs converged aic bic hq starts starts_agreed threshold_variable notes")
        | more
    )


@shared.taking(f"z k switching variance error_ar link trim reps starts {shared.RUN}")
def compare(
    options: shared.Options,
    file: shared.File,
    formula: shared.Formula,
    level: Annotated[float, Option(help="The level of each test.")] = 0.05,
    early_stop: Annotated[bool, Option(help="Stop drawing once a test cannot reject.")] = True,
) -> None:
    """Fit every kind of switching, test between them, and give a verdict."""
    choices = shared.chosen(options, "z k variance error_ar link trim level reps early_stop starts seed")
    result = js.compare(formula, shared.read(file, options), switching=options["switching"] or "all", **choices)
    if not options["json"]:
        return print(result.summary())
    models = result.models.to_dict("index")
    more = dict(
        nobs=result.fits["none"].nobs,
        models={kind: models[kind] | {"params": fit.params.to_dict()} for kind, fit in result.fits.items()},
        tests=result.tests.to_dict("records"),
        checks=[vars(check) for check in result.checks],
    )
    shared.print_json(shared.fields_of(result, "verdict candidates explanation level notes") | more)
