"""The nightly job."""

import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from resgat.pipeline.commands.common import DAY, Overrides, plain_errors

app = typer.Typer()


@app.command()
def nightly(
    out: Annotated[Path, typer.Option(help="The job's own folder, the same every night.")],
    config: Annotated[str | None, typer.Argument(help="A TOML file or a preset.")] = None,
    data: Annotated[Path | None, typer.Option(help="The data folder.")] = None,
    date: Annotated[
        datetime | None, typer.Option(formats=DAY, help="Replay this night, with the data cut there.")
    ] = None,
    holdings: Annotated[Path | None, typer.Option(help="Your positions and cash. By default a paper account.")] = None,
    cash: Annotated[float | None, typer.Option(help="Your cash, if the holdings do not give it.")] = None,
    fills: Annotated[Path | None, typer.Option(help="The broker's executions since the last night.")] = None,
    account: Annotated[str | None, typer.Option(help="A name, where several accounts share the job.")] = None,
    accept: Annotated[
        datetime | None,
        typer.Option(formats=DAY, help="On this night, take the account as given, whatever the doubts."),
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Write tomorrow's orders. The exit code tells a scheduler how it went."""
    from resgat.pipeline.nightly.job import run_nightly

    with plain_errors():
        night = run_nightly(
            config,
            data,
            out,
            date=date,
            holdings=holdings,
            cash=cash,
            fills=fills,
            account=account,
            accept=accept,
            overrides=overrides or (),
        )
    if night.folder:
        orders = night.folder / "orders.csv"
        print(f"{night.message} See {orders if orders.exists() else night.folder}", *night.flags.values(), sep="\n")
    elif night.exit_code or date:
        print(f"No orders ({night.status}): {night.message}", file=sys.stderr)
    raise typer.Exit(night.exit_code)
