"""The command test."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxswitch as js
from jaxswitch.cli import options as shared
from jaxswitch.errors import InputError, one_of

# Each test, and the options that only some tests take.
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


@shared.taking(f"{shared.MODEL} reps starts {shared.ROWS} {shared.RUN}")
def test(
    arguments: shared.Options,
    file: Annotated[str, Argument(help="A data file, a bundled dataset, or a folder with a file for each sample.")],
    formula: shared.Formula,
    test: Annotated[str, Option(help=f"{', '.join(_TESTS)}.")] = "lr",
    model: Annotated[
        str | None, Option(help="The alternative.  [default: markov, or threshold if the test needs one]")
    ] = None,
    null: Annotated[
        str | None, Option(help="The null. It is like the alternative, but for --null-*.  [default: none, or its kind]")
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
    null_fixed: list[str] | None = None,
    cov: Annotated[str | None, Option(help="For wald, lm and granger: sandwich, hc1, hessian, opg or hac.")] = None,
    over: Annotated[str | None, Option(help="For hansen and chp: sup, ave or exp.")] = None,
    form: Annotated[str | None, Option(help="For hansen: lm or wald.")] = None,
    robust: Annotated[bool | None, Option(help="For hansen: allow heteroskedasticity.")] = None,
    fixed_covariance: Annotated[bool | None, Option(help="For hansen: Gaussian draws keep the sample's.")] = None,
    order: Annotated[int | None, Option(help="For lst and constancy: the highest power of z.")] = None,
    rho: Annotated[float | None, Option(help="For chp: the largest autocorrelation of the parameters.")] = None,
    lags: Annotated[int | None, Option(help="For specification: the lags of the residual checks.")] = None,
    level: Annotated[list[float] | None, Option(help="For cox and embedding. Twice: the null's, the model's.")] = None,
    cause: Annotated[list[str] | None, Option(help="For granger: the series whose lags are tested.")] = None,
    effect: Annotated[str | None, Option(help="For granger: one of several responses.")] = None,
    regime: Annotated[int | None, Option(help="For granger: test in this regime only.")] = None,
    draws: Annotated[
        str | None, Option(help="resampled, permuted, wild, skewed or parametric.  [default: by test]")
    ] = None,
    early_stop: Annotated[bool | None, Option(help="For lr and embedding: stop once the outcome is clear.")] = None,
) -> None:
    """Run one test, with a simulated p-value."""
    test, z, switching = one_of("--test", test, tuple(_TESTS)), arguments["z"], arguments["switching"]
    special = {name for names in _TESTS.values() for name in names.split()}
    given = {name: v for name, v in arguments.items() if v is not None and (name in special or name.startswith("null"))}
    takes = _TESTS[test].split()
    for name in given:
        if name not in takes and not (name.startswith("null") and "null" in takes):
            raise InputError(f"--test {test} does not take --{name.replace('_', '-')}.")
    if test == "granger" and not cause:
        raise InputError("--test granger needs --cause.")
    model = model or (
        "none"
        if test == "constancy" or (test == "granger" and not z)
        else "markov"
        if test in _MARKOV_BY_DEFAULT or not z
        else "threshold"
    )

    def stated(kind: str, prefix: str) -> Any:
        # What makes the alternative special is what a null lacks. Only its own kind takes the rest of its options.
        kind, other = kind.lower(), (model if prefix else null or "none").lower()
        options = arguments | {
            name.removeprefix(prefix): value for name, value in given.items() if prefix and name.startswith(prefix)
        }
        if prefix:
            options |= {"duration": None, "endogenous": False} if null else {}
            options |= {} if kind == other else {"transition": None, "initial": None, "fixed": given.get("null_fixed")}
            options |= {"link": "probit"} if arguments["endogenous"] else {}
        # Plain "markov" or "independent" takes --z only if the other model's name does not claim it.
        reads = [name in ("threshold", "smooth") or name.endswith("(z)") for name in (kind, other)]
        uses_z = (
            reads[0] or prefix + "z" in given or (kind != "none" and not reads[1] and (kind == other or not prefix))
        )
        options |= {} if uses_z else {"z": None}
        options |= {} if uses_z and not kind.startswith("markov") else {"at": None}
        return shared.model_of(kind, options)

    models = [stated(model, "")]
    if test == "constancy" and switching:
        models = [dataclasses.replace(models[0], switching=switching)]
    if restriction and any(name.startswith("null") for name in given):
        raise InputError("Give the null as --restriction or as --null, not both.")
    if "null" in takes:
        differs = any(name.startswith("null_") for name in given)
        models.insert(0, restriction or stated(null or (model if differs else "none"), "null_"))
    if arguments["at"] and all(getattr(getattr(each, "mechanism", None), "at", None) is None for each in models):
        raise InputError("--at needs a threshold or smooth model, or an independent one with --z.")
    keywords = {name: value for name, value in given.items() if name in takes and name not in ("null", "restriction")}
    keywords |= {"level": level[0]} if level and len(level) == 1 else {}
    keywords |= {} if test == "davies" else shared.chosen(arguments, "reps draws starts seed")
    keywords |= shared.rows_of(arguments)
    data, names = _samples(file, arguments)
    result = getattr(js, f"{test}_test" + "s" * (test == "specification"))(*models, data, **keywords)
    frames = [getattr(result, "tests", getattr(result, "linearity", result)).to_frame()] if names else []
    by_file = (frame.rename(dict(enumerate(names)), level="sample").to_string(na_rep="-") for frame in frames)
    shared.show(arguments, result, lambda: _content(result) | ({"samples": names} if names else {}), *by_file)
