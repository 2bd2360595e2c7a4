"""The commands `fit` and `compare`."""

import warnings
from typing import Annotated, Any

from typer import Option

import jaxswitch as js
from jaxswitch.cli import options as shared
from jaxswitch.errors import FitWarning, InputError, one_of

_INTERVALS = ("delta", "profile", "bootstrap")


def _fit_each(model: Any, data: Any, options: shared.Options) -> None:
    if not options["by"] or options["interval"]:
        raise InputError("--each needs --by, and takes no --interval.")
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # the output repeats them as notes
        choices = shared.chosen(options, "seed starts method") | shared.units_of(options) | shared.rows_of(options)
        fits = model.fit_many(data, **choices)
    if options["save"] is not None:
        fits.save(options["save"])

    def content() -> dict[str, Any]:
        estimates = shared.records(fits.to_frame(options["cov"] or "hessian").reset_index())
        return {"estimates": estimates, "skipped": {str(name): why for name, why in fits.skipped.items()}}

    shared.show(options, fits, content)


@shared.taking(f"model {shared.MODEL} starts {shared.PANEL} {shared.ROWS} {shared.RUN}")
def fit(
    options: shared.Options,
    file: shared.File,
    formula: shared.Formula,
    variance_ratio: Annotated[
        float | None, Option(help="The least ratio of two variances.  [default: 0.001, or 1e-10 for threshold]")
    ] = None,
    each: Annotated[bool, Option("--each", help="With --by: fit a model to each unit.")] = False,
    cov: Annotated[
        str | None, Option(help="Standard errors: hessian, opg, sandwich, hc1, hac or cluster.  [default: by the data]")
    ] = None,
    interval: Annotated[str | None, Option(help="Add 95% intervals: delta, profile or bootstrap.")] = None,
    method: Annotated[str, Option(help="auto, em or bfgs.")] = "auto",
    save: Annotated[str | None, Option(help="Keep the fit in this .json file, to forecast from later.")] = None,
) -> None:
    """Fit one model and print its summary."""
    model, data = shared.model_of(options["model"], options), shared.data_of(file, options)
    if each:
        return _fit_each(model, data, options)
    interval_method: Any = interval and one_of("--interval", interval, _INTERVALS)
    from jaxswitch.api.fit import fit_one  # only now, so that a mistyped name is reported before JAX loads
    from jaxswitch.data.panel import one_sample
    from jaxswitch.data.weights import weighted

    with warnings.catch_warnings(action="ignore", category=FitWarning):  # the output repeats them as notes
        search = options["seed"], options["starts"], method
        table = weighted(one_sample(data, options["by"] and options["dates"], options["by"]), **shared.rows_of(options))
        result = fit_one(model, model.design_for(table), *search, summarised=True)
    intervals = [result.conf_int(method=interval_method, cov=cov, seed=options["seed"])] if interval_method else []
    if save is not None:
        result.save(save)

    def content() -> dict[str, Any]:
        fields = "loglike nobs converged aic bic hq starts starts_agreed threshold_variable notes"
        return shared.fields_of(result, fields) | dict(
            model=model.kind,
            breaks=list(result.breaks) if result.threshold_variable == "time" else None,
            intervals=intervals[0][["lower", "upper"]].to_dict("index") if intervals else None,
            params=result.params.to_dict(),
            se=result.standard_errors(cov).to_dict(),
            transition_matrix=result.transition_matrix.to_numpy(),
            expected_durations=result.expected_durations,
        )

    shared.show(options, result, content, *(frame.to_string(na_rep="-") for frame in intervals), cov=cov)


@shared.taking(f"z k switching {shared.FAMILY} error_ar link trim reps starts {shared.ROWS} {shared.RUN}")
def compare(
    options: shared.Options,
    file: shared.File,
    formula: shared.Formula,
    level: Annotated[float, Option(help="The level of each test.")] = 0.05,
    adjust: Annotated[bool, Option(help="First allow for missing lags, extreme rows and changing volatility.")] = True,
    early_stop: Annotated[bool, Option(help="Stop drawing once a test's outcome is all but certain.")] = True,
) -> None:
    """Say whether and how the coefficients switch, and what the variance does."""
    choices = shared.chosen(
        options, "z k error_ar link trim level reps adjust early_stop starts seed"
    ) | shared.family_of(options)
    data = shared.data_of(file, options)
    result = js.compare(formula, data, switching=options["switching"] or "all", **choices, **shared.rows_of(options))

    def content() -> dict[str, Any]:
        models = result.models.to_dict("index")
        return shared.fields_of(
            result, "verdict candidates variance rivals explanation adjustments level notes"
        ) | dict(
            formula=result.fits["none"].model.title,
            set_aside=list(result.set_aside),
            variances=result.variances.to_dict(),
            nobs=result.fits["none"].nobs,
            models={kind: models[kind] | {"params": fit.params.to_dict()} for kind, fit in result.fits.items()},
            tests=result.tests.to_dict("records"),
            checks=[vars(check) for check in result.checks],
        )

    shared.show(options, result, content)
