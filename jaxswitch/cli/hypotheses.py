"""The command `test`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxswitch as js
from jaxswitch.cli import options as shared
from jaxswitch.errors import InputError, one_of

# For each test, the options that it takes beyond those that all tests take.
_TESTS = {
    "lr": "null early_stop",
    "wald": "null cov restriction",
    "lm": "null cov",
    "cox": "null level",
    "embedding": "null level early_stop",
    "hansen": "over form robust fixed_covariance",
    "chan": "null_k",
    "f": "",
    "tsay": "",
    "lst": "order",
    "transition": "level",
    "constancy": "order",
    "chp": "over rho",
    "davies": "",
    "specification": "lags",
    "granger": "cause effect regime cov",
}
_MARKOV_BY_DEFAULT = ("lr", "wald", "lm", "cox", "embedding", "chp", "specification")


def _content(result: Any) -> dict[str, Any]:
    """The result of any test, for JSON."""
    from jaxswitch.inference.results import FIELDS  # only now, so that --help does not load pandas

    if isinstance(result, js.Choice):
        return shared.fields_of(result, "verdict explanation levels") | _content(result.tests)
    if isinstance(result, js.TransitionChoice):
        steps = result.steps.reset_index().to_dict("records")
        return shared.fields_of(result, "verdict z") | {
            "steps": steps,
            "tests": {"linearity": _content(result.linearity)},
        }
    if isinstance(result, js.Tests):
        return {"tests": {name: _content(test) for name, test in result.items()}}
    return shared.fields_of(result, f"name null alternative {' '.join(FIELDS)} method notes")


def _samples(file: str, options: shared.Options) -> tuple[Any, list[str]]:
    """The data, and for a folder the names of the files that make up the batch."""
    if not Path(file).is_dir():
        return shared.data_of(file, options), []
    paths = sorted(path for path in Path(file).iterdir() if path.is_file() and not path.name.startswith("."))
    return [shared.data_of(str(path), options) for path in paths], [path.name for path in paths]


def _options_for(test: str, arguments: shared.Options) -> shared.Options:
    """The options that were given and that only some tests take. One that `test` does not take is refused."""
    special = {name for names in _TESTS.values() for name in names.split()}
    given = {
        name: value
        for name, value in arguments.items()
        if value is not None and (name in special or name.startswith("null"))
    }
    accepted = _TESTS[test].split()
    for name in given:
        if name not in accepted and not (name.startswith("null") and "null" in accepted):
            raise InputError(f"--test {test} does not take --{name.replace('_', '-')}.")
    return given


def _default_alternative(test: str, has_z: bool) -> str:
    if test == "constancy" or (test == "granger" and not has_z):
        return "none"
    return "markov" if test in _MARKOV_BY_DEFAULT or not has_z else "threshold"


def _model(kind: str, options: shared.Options, uses_z: bool) -> Any:
    """Build a model without --z or --at, where they are meant for the other model of the test."""
    if not uses_z:
        options = options | {"z": None, "at": None}
    elif kind.startswith("markov"):
        options = options | {"at": None}
    return shared.model_of(kind, options)


def _alternative_model(kind: str, arguments: shared.Options) -> Any:
    """Build the alternative. Plain "markov" or "independent" takes --z only if the null does not need it."""
    null = (arguments["null"] or "none").lower()
    uses_z = shared.needs_z(kind) or (kind != "none" and not shared.needs_z(null))
    return _model(kind, arguments, uses_z)


def _null_model(alternative: str, arguments: shared.Options) -> Any:
    """Build the null from the alternative's options, with each --null-* option in place of its namesake."""
    overrides = {
        name.removeprefix("null_"): value
        for name, value in arguments.items()
        if name.startswith("null_") and value is not None
    }
    kind = (arguments["null"] or (alternative if overrides else "none")).lower()
    options = arguments | overrides
    # A null that is named lacks the alternative's extensions, and one of another kind lacks more of its options.
    if arguments["null"]:
        options |= {"duration": None, "endogenous": False}
    if kind != alternative:
        options |= {"transition": None, "initial": None, "fixed": arguments["null_fixed"]}
    if arguments["endogenous"]:
        options["link"] = "probit"
    uses_z = shared.needs_z(kind) or "z" in overrides or (kind == alternative and kind != "none")
    return _model(kind, options, uses_z)


def _table_by_file(result: Any, files: list[str]) -> str:
    """The tests of a batch, with each sample named by its file."""
    frame = getattr(result, "tests", getattr(result, "linearity", result)).to_frame()
    return frame.rename(dict(enumerate(files)), level="sample").to_string(na_rep="-")


@shared.taking(f"{shared.MODEL} reps starts {shared.PANEL} {shared.ROWS} {shared.RUN}")
def test(
    arguments: shared.Options,
    file: Annotated[str, Argument(help="A data file, a bundled dataset, or a folder with a file for each sample.")],
    formula: shared.Formula,
    test: Annotated[str, Option(help=f"{', '.join(_TESTS)}.")] = "lr",
    model: Annotated[
        str | None, Option(help="The alternative.  [default: markov, or threshold if the test needs one]")
    ] = None,
    null: Annotated[
        str | None,
        Option(help="The null. It has the alternative's options, except for --null-*.  [default: none, or its kind]"),
    ] = None,
    restriction: Annotated[list[str] | None, Option(help='For wald, a null such as "x[0] = x[1]". Repeatable.')] = None,
    null_k: int | None = None,
    null_formula: str | None = None,
    null_z: list[str] | None = None,
    null_at: list[str] | None = None,
    null_switching: list[str] | None = None,
    null_variance: str | None = None,
    null_error_ar: int | None = None,
    null_family: str | None = None,
    null_common: list[str] | None = None,
    null_fixed: list[str] | None = None,
    cov: Annotated[str | None, Option(help="For wald, lm and granger: sandwich, hc1, hessian, opg or hac.")] = None,
    over: Annotated[str | None, Option(help="For hansen and chp: sup, ave or exp.")] = None,
    form: Annotated[str | None, Option(help="For hansen: lm or wald.")] = None,
    robust: Annotated[bool | None, Option(help="For hansen: allow heteroskedasticity.")] = None,
    fixed_covariance: Annotated[
        bool | None, Option(help="For hansen: Gaussian draws keep the sample's covariance matrix.")
    ] = None,
    order: Annotated[int | None, Option(help="For lst and constancy: the highest power of z.")] = None,
    rho: Annotated[float | None, Option(help="For chp: the largest autocorrelation of the parameters.")] = None,
    lags: Annotated[int | None, Option(help="For specification: the lags of the residual checks.")] = None,
    level: Annotated[
        list[float] | None, Option(help="For cox and embedding. Twice: for the null, then the model.")
    ] = None,
    cause: Annotated[list[str] | None, Option(help="For granger: the series whose lags are tested.")] = None,
    effect: Annotated[str | None, Option(help="For granger: one of several responses.")] = None,
    regime: Annotated[int | None, Option(help="For granger: test in this regime only.")] = None,
    draws: Annotated[
        str | None, Option(help="resampled, permuted, wild, skewed or parametric.  [default: by test]")
    ] = None,
    early_stop: Annotated[bool | None, Option(help="For lr and embedding: stop once the outcome is clear.")] = None,
) -> None:
    """Run one test, with a simulated p-value."""
    test = one_of("--test", test, tuple(_TESTS))
    given, accepted = _options_for(test, arguments), _TESTS[test].split()
    if test == "granger" and not cause:
        raise InputError("--test granger needs --cause.")
    kind = (model or _default_alternative(test, bool(arguments["z"]))).lower()
    models = [_alternative_model(kind, arguments)]
    if test == "constancy" and arguments["switching"]:
        models = [dataclasses.replace(models[0], switching=arguments["switching"])]
    if restriction and any(name.startswith("null") for name in given):
        raise InputError("Give the null as --restriction or as --null, not both.")
    if "null" in accepted:
        models.insert(0, restriction or _null_model(kind, arguments))
    mechanisms = [getattr(hypothesis, "mechanism", None) for hypothesis in models]
    if arguments["at"] and all(getattr(mechanism, "at", None) is None for mechanism in mechanisms):
        raise InputError("--at needs a threshold or smooth model, or an independent one with --z.")

    keywords = {name: given[name] for name in accepted if name in given and name not in ("null", "restriction")}
    if level and len(level) == 1:
        keywords["level"] = level[0]
    if test != "davies":  # which simulates nothing
        keywords |= shared.chosen(arguments, "reps draws starts seed")
    keywords |= shared.rows_of(arguments) | shared.units_of(arguments)
    data, files = _samples(file, arguments)
    function = getattr(js, "specification_tests" if test == "specification" else f"{test}_test")
    result = function(*models, data, **keywords)
    if files:
        shared.show(arguments, result, lambda: _content(result) | {"samples": files}, _table_by_file(result, files))
    else:
        shared.show(arguments, result, lambda: _content(result))
