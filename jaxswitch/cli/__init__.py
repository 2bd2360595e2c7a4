"""The command line. It parses, calls the Python interface and prints."""

import gc
import io
import signal
import sys
import warnings

import typer

from jaxswitch.cli.bayes import bayes
from jaxswitch.cli.forecasts import backtest, forecast
from jaxswitch.cli.hypotheses import test
from jaxswitch.cli.models import compare, fit
from jaxswitch.cli.selection import choose
from jaxswitch.cli.studies import study
from jaxswitch.errors import InputError

app = typer.Typer(
    help="Regime-switching regression: fit a model, test it, or ask which kind of switching the data support.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (fit, choose, compare, test, forecast, backtest, bayes, study):
    app.command()(command)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"jaxswitch: {message}\n"  # ty: ignore[invalid-assignment]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file or pipe under Windows has a code page, which lacks most signs
        sys.stdout.reconfigure(errors="backslashreplace")
    # Python would wait for compiled code to return. Files are written whole or not at all, so nothing need be tidied.
    if (handler := signal.getsignal(signal.SIGINT)) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        app()
    except InputError as error:
        print(f"jaxswitch: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        signal.signal(signal.SIGINT, handler)


def run() -> None:
    """`main`, as a process of its own."""
    # Imports and tracing make millions of objects that live on, and collecting among them is a fifth of a short run.
    gc.set_threshold(200_000, 50, 50)
    try:
        main()
    finally:
        gc.freeze()
