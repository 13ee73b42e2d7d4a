"""The command line."""

import atexit
import gc
import io
import sys

import typer

from resgat.pipeline.commands import backtest, data, nightly, research

app = typer.Typer(
    help="Stock selection from daily bars to a tradable backtest.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for topic in (backtest, research, nightly, data):
    app.add_typer(topic.app)


@app.callback()
def _start() -> None:
    # The libraries make millions of objects as they load. Searching those for cycles costs a second of each command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows code page lacks most Chinese names.
        sys.stdout.reconfigure(errors="backslashreplace")
