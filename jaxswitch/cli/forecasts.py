"""The commands `forecast` and `backtest`."""

from typing import Annotated, Any

from typer import Argument, Option

import jaxswitch as js
from jaxswitch.cli import options as shared
from jaxswitch.errors import InputError

Method = Annotated[str, Option(help="iterated, direct, or two-step, which forecasts exogenous variables too.")]
XLags = Annotated[int, Option(help="For two-step: the lags in each exogenous variable's autoregression.")]
Levels = Annotated[bool, Option("--levels", help="Forecast y where the response is diff(y).")]
Level = Annotated[float, Option(help="The coverage of the forecast intervals.")]
Risk = Annotated[list[float] | None, Option(help="A level of value at risk and expected shortfall, such as 0.01.")]
Paths = Annotated[int, Option(help="Simulated paths, where there is no closed form.")]


@shared.taking(f"model {shared.MODEL} starts {shared.PANEL} {shared.ROWS} {shared.RUN}")
def forecast(
    options: shared.Options,
    file: Annotated[str, Argument(help="A data file, a bundled dataset, or a .json file from fit --save.")],
    formula: Annotated[str | None, Argument(help="As for fit. A saved fit needs none.")] = None,
    later: Annotated[str | None, Option(help="A file of later rows, to filter with the parameters fixed.")] = None,
    horizon: Annotated[int, Option(help="The number of periods to forecast.")] = 8,
    future: Annotated[str | None, Option(help="A file with future values of exogenous variables.")] = None,
    method: Method = "iterated",
    x_lags: XLags = 1,
    shocks: Annotated[str, Option(help="model, or resampled from the residuals.")] = "model",
    uncertainty: Annotated[bool, Option("--uncertainty", help="Allow for parameter uncertainty.")] = False,
    levels: Levels = False,
    level: Level = 0.9,
    risk: Risk = None,
    paths: Paths = 10_000,
) -> None:
    """Forecast from the end of the data, by a new fit or a saved one."""
    if file.lower().endswith(".json") == (formula is not None):
        raise InputError("Give a data file and a formula, or a saved .json fit alone.")
    reading = options | {"sheet": None, "table": None}  # these two describe only the main file
    if formula is None:
        if any(shared.rows_of(options).values()):
            raise InputError("A saved fit keeps its own rows: give --exclude and --weights when fitting.")
        fit = js.load(file)
    else:
        model_to_fit = shared.model_of(options["model"], options)
        fit = model_to_fit.fit(
            shared.data_of(file, options),
            **shared.chosen(options, "seed starts"),
            **shared.units_of(options),
            **shared.rows_of(options),
        )
    if not isinstance(fit, js.Fit | js.Fits) or (later and isinstance(fit, js.Fits)):
        raise InputError("This command takes a saved fit, or without --later a saved batch.")
    design = (fit.batch if isinstance(fit, js.Fits) else fit.problem).design
    reading["by"] = hasattr(design.table, "units")
    later_rows, future_rows = (name and shared.read(name, reading) for name in (later, future))
    choices = shared.chosen(options, "method x_lags shocks uncertainty levels paths seed")
    result = (fit.extend(later_rows) if later else fit).forecast(horizon, future_rows, **choices)
    sums = [False] if levels or result.method == "direct" or horizon == 1 else [False, True]
    risks = {(tail, summed): result.risk(tail, summed=summed) for tail in risk or [] for summed in sums}
    risks = {
        key: frame.stack(0, future_stack=True) if frame.columns.nlevels > 1 else frame for key, frame in risks.items()
    }

    def content() -> dict[str, Any]:
        figures = shared.records(result.to_frame(level).reset_index())
        of_risk = [
            {"level": tail, "summed": summed} | row
            for (tail, summed), frame in risks.items()
            for row in shared.records(frame.reset_index())
        ]
        return {"level": level, "forecasts": figures, "risk": of_risk} | shared.fields_of(result, "method notes")

    from jaxswitch.report.text import frame_table  # only now, so that --help does not load pandas

    tables = (
        f"Risk at {100 * tail:g}%, {'summed up to' if summed else 'at'} each date\n{frame_table(frame)}"
        for (tail, summed), frame in risks.items()
    )
    shared.show(options, result, content, *tables, level=level)


@shared.taking(f"{shared.MODEL} starts {shared.ROWS} {shared.RUN}")
def backtest(
    options: shared.Options,
    file: shared.File,
    formula: shared.Formula,
    model: shared.Models = None,
    horizon: Annotated[str, Option(help='The last step; or the steps, such as "1,4,8".')] = "1",
    first: Annotated[str | None, Option(help="The date of the first origin.  [default: the middle]")] = None,
    origins: Annotated[int | None, Option(help="Use only this many of the latest origins.")] = None,
    window: Annotated[int | None, Option(help="Refit on this many observations.  [default: all so far]")] = None,
    known: Annotated[list[str] | None, Option(help="An exogenous variable known in advance. Repeatable.")] = None,
    method: Method = "iterated",
    x_lags: XLags = 1,
    levels: Levels = False,
    level: Level = 0.9,
    risk: Risk = None,
    paths: Paths = 2000,
) -> None:
    """Compare the models' past forecasts with those of the linear model."""
    models, data = shared.models_of(model, options), shared.data_of(file, options)
    models = [models[0].without_switching(), *(rival for rival in models if rival.k > 1)]
    choices = shared.chosen(options, "origins window method x_lags levels level paths seed starts")
    choices |= shared.rows_of(options)
    steps = int(horizon) if horizon.isdecimal() else shared.counts("horizon", horizon) or 1
    start = int(first) if first and first.isdecimal() and data.index.dtype.kind != "M" else first
    result = js.backtest(models, data, horizon=steps, first=start, known=known or (), risk=risk or None, **choices)

    def content() -> dict[str, Any]:
        tables = {"scores": shared.records(result.table.reset_index()), "forecasts": shared.records(result.forecasts)}
        if result.risk:
            tables |= {
                "risk": shared.records(result.risk.table.reset_index()),
                "risk_forecasts": shared.records(result.risk.forecasts),
            }
        return shared.fields_of(result, "benchmark nested level notes") | tables

    shared.show(options, result, content)
