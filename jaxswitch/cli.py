"""The command line. It parses, calls the Python interface and prints."""

import json
import math
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jaxswitch as js
from jaxswitch.errors import FitWarning, InputError, one_of

app = typer.Typer(
    help="Regime-switching regression: fit a model, or ask which kind of switching the data support.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

File = Annotated[str, Argument(help="A CSV, TSV, xlsx, Stata or Parquet file, or the name of a bundled dataset.")]
Formula = Annotated[str, Argument(help='Such as "y ~ x + lags(y, 2)".')]
Z = Annotated[list[str] | None, Option(help='What may drive the regime, such as "lag(y, 1)". Repeat for several.')]
K = Annotated[int, Option(help="The number of regimes.")]
Switching = Annotated[list[str] | None, Option(help='A term that switches, or "none". Repeatable.  [default: all]')]
Variance = Annotated[str, Option(help="common or switching.")]
ErrorAr = Annotated[int, Option(help="The order of autoregressive errors (Hamilton's form).")]
Link = Annotated[str, Option(help="logit or probit.")]
Trim = Annotated[float, Option(help="The least share of the sample on each side of a threshold.")]
Seed = Annotated[int, Option(help="Fixes every result.")]
Starts = Annotated[int | None, Option(help="A fixed number of starts.  [default: more while they disagree]")]
Sheet = Annotated[str | None, Option(help="A workbook's sheet, by name or number.")]
Decimal = Annotated[str | None, Option(help="The decimal mark, where the file leaves it open.")]
Dates = Annotated[str | None, Option(help="dmy, mdy, year.period, excel or none, where the file leaves it open.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]

_MODELS = ("markov", "independent", "threshold", "none", "markov(z)", "independent(z)")


def _read(file: str, sheet: str | None, decimal: str | None, dates: str | None) -> Any:
    bundled = file in js.datasets.SOURCES and not Path(file).exists()
    return js.read(js.datasets.path(file) if bundled else file, sheet=sheet, decimal=decimal, dates=dates)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _print_json(source: Any, fields: str, **more: Any) -> None:
    print(json.dumps(_finite({name: getattr(source, name) for name in fields.split()} | more), indent=2))


def _mechanism(model: str, k: int, z: list[str] | None, at: list[float] | None, link: Any, trim: float) -> Any:
    model = one_of("--model", model, _MODELS)
    if model.endswith("(z)") and not z:
        raise InputError(f"--model {model} needs --z.")
    if (z and model == "none") or (at and not model.startswith(("threshold", "independent"))):
        raise InputError(f"--model {model} does not take {'--at' if at else '--z'}.")
    known: Any = at[0] if at and len(at) == 1 else at
    if model == "threshold":
        return js.Threshold(k, z, known, trim=trim)
    if model.startswith("independent"):
        return js.Independent(k, z, link, known, trim=trim)
    return None if model == "none" else js.Markov(k, z, link, trim=trim)


@app.command()
def fit(
    file: File,
    formula: Formula,
    model: Annotated[str, Option(help="markov, independent, threshold or none.")] = "markov",
    k: K = 2,
    z: Z = None,
    at: Annotated[list[float] | None, Option(help="A known threshold. Repeat for several.")] = None,
    switching: Switching = None,
    variance: Variance = "common",
    error_ar: ErrorAr = 0,
    link: Link = "logit",
    trim: Trim = 0.15,
    variance_ratio: Annotated[float, Option(help="The least ratio of one variance to another.")] = 1e-3,
    cov: Annotated[str, Option(help="Standard errors: hessian, opg or sandwich.")] = "hessian",
    method: Annotated[str, Option(help="auto, em or bfgs.")] = "auto",
    starts: Starts = None,
    seed: Seed = 0,
    sheet: Sheet = None,
    decimal: Decimal = None,
    dates: Dates = None,
    as_json: Json = False,
) -> None:
    """Fit one model and print its summary."""
    choices: dict[str, Any] = {"switching": switching or "all", "variance": variance, "error_ar": error_ar}
    stated = js.Model(formula, _mechanism(model, k, z, at, link, trim), variance_ratio=variance_ratio, **choices)
    search: dict[str, Any] = {"seed": seed, "starts": starts, "method": method}
    result = stated.fit(_read(file, sheet, decimal, dates), **search)
    if not as_json:
        return print(result.summary(cov))
    _print_json(
        result,
        "loglike nobs converged aic bic starts starts_agreed threshold_variable notes",
        model=stated.kind,
        params=result.params.to_dict(),
        se=result.standard_errors(cov).to_dict(),
        transition_matrix=result.transition_matrix.to_numpy().tolist(),
        expected_durations=result.expected_durations.tolist(),
    )


@app.command()
def compare(
    file: File,
    formula: Formula,
    z: Z = None,
    k: K = 2,
    switching: Switching = None,
    variance: Variance = "common",
    error_ar: ErrorAr = 0,
    link: Link = "logit",
    trim: Trim = 0.15,
    level: Annotated[float, Option(help="The level of each test.")] = 0.05,
    reps: Annotated[int, Option(help="Bootstrap draws from each null.")] = 999,
    early_stop: Annotated[bool, Option(help="Stop drawing once a test cannot reject.")] = True,
    starts: Starts = None,
    seed: Seed = 0,
    sheet: Sheet = None,
    decimal: Decimal = None,
    dates: Dates = None,
    as_json: Json = False,
) -> None:
    """Fit every kind of switching, test between them, and give a verdict."""
    data = _read(file, sheet, decimal, dates)
    choices: dict[str, Any] = {
        "switching": switching or "all",
        "variance": variance,
        "error_ar": error_ar,
        "link": link,
    }
    choices |= {"level": level, "reps": reps, "early_stop": early_stop, "starts": starts, "seed": seed}
    result = js.compare(formula, data, z=z, k=k, trim=trim, **choices)
    if not as_json:
        return print(result.summary())
    models = result.models.to_dict("index")
    _print_json(
        result,
        "verdict candidates explanation level notes",
        nobs=result.fits["none"].nobs,
        models={kind: models[kind] | {"params": fit.params.to_dict()} for kind, fit in result.fits.items()},
        tests=result.tests.to_dict("records"),
        checks=[vars(check) for check in result.checks],
    )


def main() -> None:
    warnings.simplefilter("ignore", FitWarning)  # the output repeats them as notes
    try:
        app()
    except InputError as error:
        print(f"jaxswitch: {error}", file=sys.stderr)
        sys.exit(2)
