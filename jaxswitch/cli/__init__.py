"""The command line. Each command parses its options, calls the Python interface and prints the result."""

import gc
import io
import signal
import sys
import warnings

import typer

from jaxswitch.cli.bayes import bayes
from jaxswitch.cli.devices import devices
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
for command in (fit, choose, compare, test, forecast, backtest, bayes, study, devices):
    app.command()(command)


def main() -> None:
    """Run the command in `sys.argv`. Bad input ends with a message of one line and exit status 2."""
    warnings.formatwarning = lambda message, *_, **__: f"jaxswitch: {message}\n"  # ty: ignore[invalid-assignment]
    # Under Windows a file or pipe is written in a code page, which lacks most symbols.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Let Ctrl-C end the process at once: Python's handler would wait for compiled code to return.
    # Files are written whole or not at all, so nothing needs cleaning up.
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
    """The console script: `main`, with garbage collection set for a process that ends with the command."""
    # Imports and tracing make millions of long-lived objects, and scanning them would take a fifth of a short run.
    gc.set_threshold(200_000, 50, 50)
    try:
        main()
    finally:
        gc.freeze()  # so that the interpreter does not scan them as it exits
