"""What the commands share: their options, reading data, building models, and printing results."""

import dataclasses
import functools
import inspect
import json
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxswitch as js
from jaxswitch.data.writing import writable
from jaxswitch.errors import InputError, one_of
from jaxswitch.registry import DEFAULT_FAMILY, FAMILIES, MECHANISMS_IN_TEXT, mechanism_class

File = Annotated[str, Argument(help="A CSV, TSV, xlsx, Stata or Parquet file, or the name of a bundled dataset.")]
Formula = Annotated[str, Argument(help='Such as "y ~ x + lags(y, 2)". A ; separates one formula for each regime.')]
Models = Annotated[list[str] | None, Option(help="As for fit. Repeatable.  [default: markov]")]
Options = dict[str, Any]

# Each shared option's type, default and help.
_SHARED: dict[str, tuple[Any, Any, str]] = {
    "model": (str, "markov", "markov, independent, threshold, smooth or none."),
    "k": (int, 2, "The number of regimes."),
    "z": (list[str], None, 'What may drive the regime, such as "lag(y, 1)". Repeat for several.'),
    "at": (list[str], None, "A known threshold, or the last date before a break. Repeatable."),
    "switching": (list[str], None, 'A term that switches, or "none". Repeatable.  [default: all]'),
    "variance": (str, "common", "common, switching, garch or gjr."),
    "common": (list[str], None, "A GARCH parameter that does not switch, or variance for all. Repeatable."),
    "trials": (str, None, "For the binomial families: the number of trials, or its column.  [default: 1]"),
    "order_by": (str, None, "Number the regimes by mean or variance.  [default: what differs most]"),
    "error_ar": (int, 0, "The order of autoregressive errors (Hamilton's form)."),
    "link": (str, "logit", "logit or probit."),
    "trim": (float, 0.15, "The least share of the sample on each side of a threshold."),
    "transition": (str, None, "For smooth: logistic or exponential.  [default: logistic]"),
    "duration": (int, None, "For markov: the odds of staying depend on the regime's age, up to this age."),
    "endogenous": (bool, False, "The regime's shock is correlated with the error."),
    "initial": (str, None, 'For markov: stationary, uniform, estimated, or such as "1,0".'),
    "family": (str, DEFAULT_FAMILY, f"One of {', '.join(FAMILIES)}."),
    "fixed": (list[str], None, 'A parameter to fix, such as "p[0->2] = 0". Repeatable.'),
    "exclude": (list[str], None, 'Dates to set aside, also as lags, such as "2020Q2,2020Q3" or "2020-03..2020-12".'),
    "weights": (str, None, "A column of weights, which divide the rows' error variances."),
    "by": (str, None, "For a panel in long form: the column that holds the units."),
    "effects": (str, None, "For a panel: the fixed effects to absorb. unit, period or both."),
    "chain": (str, "own", "For a panel with latent regimes: each unit has its own, or they are shared."),
    "reps": (int, 999, "Bootstrap draws from each null."),
    "starts": (int, None, "A fixed number of starts.  [default: more while they disagree]"),
    "seed": (int, 0, "The seed of the random numbers, which fixes every result."),
    "sheet": (str, None, "A workbook's sheet, by name or number."),
    "table": (int, None, "Which of several tables below each other, from 1."),
    "decimal": (str, None, "The decimal mark, where the file leaves it open."),
    "dates": (str, None, "dmy, mdy, ymd, year.period, fiscal, excel, none, or the name of the dates' column."),
    "missing": (list[str], None, "A code for a missing value, such as -999; or none. Repeatable."),
    "reshape": (bool, True, "Turn dates or months that run across the page to run down it."),
    "report": (str, None, "Also write tables and pictures to this .html file."),
    "json": (bool, False, "Print JSON instead of tables."),
}
# Groups of shared options, to pass to `taking`.
FAMILY = "variance common family trials"
MODEL = f"k z at switching {FAMILY} order_by error_ar link trim transition duration endogenous initial fixed"
ROWS = "exclude weights"
PANEL = "by effects chain"
RUN = "seed sheet table decimal dates missing reshape report json"

_MODELS = (*MECHANISMS_IN_TEXT, "markov(z)", "independent(z)")


def _refuse_overwriting_input(option: str, target: Path, options: Options) -> None:
    for file in filter(None, map(options.get, ("file", "later", "future"))):
        if target.exists() and (source := Path(file).expanduser()).exists() and source.samefile(target):
            raise InputError(f"--{option} would replace {file}, which this command reads: choose another name.")


def taking(names: str) -> Callable[[Callable], Callable]:
    """Make a decorator that adds the shared options in `names` to a command.

    The command's first argument receives a dict of all its options, shared or not.
    """

    def decorate(command: Callable) -> Callable:
        declared = list(inspect.signature(command).parameters.values())[1:]

        @functools.wraps(command)
        def run(**options: Any) -> None:
            # Output files are checked now, and not after a long run.
            for name, suffixes in (("report", (".html", ".htm")), ("save", (".json",))):
                if options.get(name) is not None:
                    _refuse_overwriting_input(name, writable(options[name], *suffixes), options)
            command(options, **{parameter.name: options[parameter.name] for parameter in declared})

        def shared_parameter(name: str) -> inspect.Parameter:
            kind, default, text = _SHARED[name]
            flag = f"--{name.replace('_', '-')}" + (f"/--no-{name}" if default is True else "")
            annotation = Annotated[kind, Option(flag, help=text)]  # ty: ignore
            return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

        parameters = [*declared, *map(shared_parameter, names.split())]
        run.__signature__ = inspect.Signature(parameters)  # ty: ignore
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def chosen(options: Options, names: str) -> Options:
    """The options in `names`, which spaces separate."""
    return {name: options[name] for name in names.split()}


def rows_of(options: Options) -> Options:
    """The keywords that set rows aside and weight them."""
    dates = [date.strip() for text in options["exclude"] or [] for date in text.split(",")]
    return {"exclude": dates or None, "weights": options["weights"]}


def units_of(options: Options) -> Options:
    """The keywords that name a panel's units and periods, if there is one."""
    return chosen(options, "by dates") if options.get("by") else {}


def read(file: str, options: Options) -> Any:
    """Read a file with the command's reading options. A bundled dataset serves only if no file has its name."""
    bundled = file in js.datasets.SOURCES and not Path(file).exists()
    choices: Options = chosen(options, "sheet table decimal dates reshape") | {"missing": options["missing"] or ()}
    if options.get("by"):  # a panel's periods are found within its units
        choices |= {"dates": "none", "reshape": False}
    frame = js.read(js.datasets.path(file) if bundled else file, **choices)
    if options.get("by"):
        frame.attrs.pop("dates", None)
    return frame


def data_of(file: str, options: Options) -> Any:
    """Read the data, and check before JAX loads that they have the columns in the formula and in --z."""
    from jaxswitch.data.design import Design  # only now, so that --help does not load pandas
    from jaxswitch.data.formula import parse_formula, parse_terms
    from jaxswitch.data.table import FrameTable

    frame = read(file, options)
    table = FrameTable(frame, "none" if options.get("by") else None)
    for text in _formulas(options["formula"]):
        Design(parse_formula(text), [term for z in options["z"] or [] for term in parse_terms(z)], table, True)
    return frame


def show(
    options: Options, result: Any, content: Callable[[], dict[str, Any]], *extras: Any, **summary_options: Any
) -> None:
    """Print a result's summary and any `extras`, or under --json what `content` returns. Then write any --report."""
    if options["json"]:
        print_json(content())
    else:
        print(result.summary(**summary_options), *extras, sep="\n\n")
    if options["report"] is not None:
        title = ": ".join(filter(None, [Path(options["file"]).name, options["formula"]]))
        js.write_report(result, options["report"], title=title, seed=options["seed"], **summary_options)


def _formulas(text: str) -> list[str]:
    """Split at the semicolons that are not inside backticks."""
    return [part.strip() for part in re.findall(r"(?:`[^`]*`|[^;])+", text)]


def counts(option: str, text: str | None) -> list[int] | None:
    """Parse whole numbers and inclusive ranges, such as "1,3-5". `option` is named in the error message."""
    if text is None:
        return None
    spans = [re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part) for part in text.replace(" ", "").split(",")]
    if not all(spans):
        raise InputError(f'--{option} takes whole numbers, such as "1,2,4" or "1-4"; got {text!r}.')
    return [count for span in spans if span for count in range(int(span[1]), int(span[2] or span[1]) + 1)]


def _for_json(value: Any) -> Any:
    """Turn arrays into lists, and NaN and infinity, which JSON lacks, into None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def fields_of(source: Any, fields: str) -> dict[str, Any]:
    """The attributes of `source` that `fields` names, separated by spaces."""
    return {name: getattr(source, name) for name in fields.split()}


def print_json(content: dict[str, Any]) -> None:
    from jaxswitch.data.periods import label  # only now, so that --help does not load pandas

    print(json.dumps(_for_json(content), indent=2, default=label))


def records(frame: Any) -> list[dict[str, Any]]:
    """A dict for each row of a frame, with None for missing values."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--{option} needs a number; got {text!r}.") from None


def _known_thresholds(texts: list[str], z: list[str] | None) -> Any:
    """Parse --at: numbers, or dates if z is time. A single one is returned bare, and not in a list."""
    dates = z == ["time"] and any(re.match(r"\d{4}[-Qq]", text) for text in texts)
    values = texts if dates else [_number("at", text) for text in texts]
    return values[0] if len(values) == 1 else values


def _mechanism(kind: str, options: Mapping[str, Any]) -> Any:
    """The mechanism that --model names, or None for no switching."""
    name = one_of("--model", kind, _MODELS).removesuffix("(z)")
    if kind.lower().endswith("(z)") and not options["z"]:
        raise InputError(f"--model {kind} needs --z.")
    given = {
        key: options[key] for key in ("z", "at", "transition", "duration", "endogenous", "initial") if options.get(key)
    }
    rule = mechanism_class(name)
    takes = {field.name for field in dataclasses.fields(rule)} if rule else set()
    if unsupported := given.keys() - takes:
        raise InputError(f"--model {name} does not take --{min(unsupported)}.")
    if "at" in given:
        given["at"] = _known_thresholds(given["at"], given.get("z"))
    if "," in given.get("initial", ""):
        given["initial"] = [_number("initial", text) for text in given["initial"].split(",")]
    return rule and rule(**given, **{key: options[key] for key in ("k", "link", "trim") if key in takes})


def family_of(options: Mapping[str, Any]) -> Options:
    """The keywords that describe the distribution of the response."""
    trials = options["trials"]
    choices = {name: options[name] for name in ("family", "variance")}
    return choices | {
        "common": options["common"] or None,
        "trials": int(trials) if trials and trials.isdecimal() else trials,
    }


def model_of(kind: str, options: Mapping[str, Any]) -> Any:
    """Build a `Model` of this kind from a command's options."""
    formulas = _formulas(options["formula"])
    pairs = (text.rpartition("=") for text in options.get("fixed") or [])
    choices = {
        key: options[key] for key in ("error_ar", "variance_ratio", "order_by", "effects", "chain") if key in options
    } | family_of(options)
    if mechanism := _mechanism(kind, options):
        choices |= {"switching": options["switching"] or "all"}
    else:
        choices |= {"variance": options["variance"].lower().replace("switching", "common"), "common": None}
    fixed = {name.strip(): _number("fixed", value) for name, _, value in pairs} or None
    return js.Model(
        formulas if len(formulas) > 1 else options["formula"],
        mechanism,
        fixed=fixed,
        **choices,
    )


def needs_z(kind: str) -> bool:
    """Whether a --model of this name cannot do without --z."""
    return kind in ("threshold", "smooth") or kind.endswith("(z)")


def models_of(kinds: list[str] | None, options: Options) -> list[Any]:
    """Build a `Model` of each kind, leaving out the options that are meant for the others.

    Beside a model that needs z, plain "markov" and "independent" go without it.
    """
    kinds = [kind.lower() for kind in kinds or ["markov"]]
    need_z = {kind for kind in kinds if needs_z(kind)}

    def options_for(kind: str) -> Options:
        dropped = []
        if (need_z and kind not in need_z) or (kind == "none" and len(kinds) > 1):
            dropped += ["z", "at"]
        if kind != "smooth" and "smooth" in kinds:
            dropped.append("transition")
        return options | dict.fromkeys(dropped)

    return [model_of(kind, options_for(kind)) for kind in kinds]
