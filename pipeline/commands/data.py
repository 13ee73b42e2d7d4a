"""Filling and checking a data folder."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from resgat.pipeline.commands.common import DAY, Folder, plain_errors

app = typer.Typer()


@app.command("import")
def import_(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Vendors' files, or folders of them.")],
    data: Folder,
    columns: Annotated[
        list[str] | None, typer.Option("--column", metavar="OURS=THEIRS", help="For example volume=Lots*100.")
    ] = None,
    date_order: Annotated[str | None, typer.Option(help="dmy or mdy, for dates such as 01/02/2024.")] = None,
    universe: Annotated[str | None, typer.Option(help="Which list of members, if the files hold several.")] = None,
    benchmark: Annotated[str | None, typer.Option(help="Which index, if the files hold several.")] = None,
    as_universe: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="The universe that a list goes into. By default members.")
    ] = None,
) -> None:
    """Merge vendors' files into a data folder."""
    from resgat.data.importing import import_files

    mapping = {ours.strip(): theirs for ours, _, theirs in (column.partition("=") for column in columns or ())}
    with plain_errors():
        contents, layouts = import_files(
            paths,
            data,
            columns=mapping,
            date_order=date_order,
            universe=universe,
            benchmark=benchmark,
            as_universe=as_universe,
        )
    print(f"Read as: {', '.join(layouts)}.", *dict.fromkeys(contents.notes), f"{data}: {contents.summary()}", sep="\n")


@app.command()
def fetch(
    source: Annotated[str, typer.Argument(help="baostock, tushare or yfinance.")],
    data: Folder,
    universe: Annotated[
        str | None, typer.Option(help="Indices such as csi500,csi300; all; symbols with commas; or a file of members.")
    ] = None,
    start: Annotated[datetime | None, typer.Option(formats=DAY, help="By default 2015-01-01.")] = None,
) -> None:
    """Download bars, members, industries, caps, statements and the index, or bring them up to date."""
    from resgat.data.download.job import fetch
    from resgat.pipeline.progress import track

    with plain_errors():
        print(f"{data} reaches {fetch(source, data, universe, start and start.date(), track)}.")


@app.command()
def check(data: Folder) -> None:
    """List what is missing, doubtful or impossible in the data."""
    from resgat.data.checks import check

    with plain_errors():
        summary, faults, notes = check(data)
    print(f"{data}: {summary}", *(f"- {note}" for note in notes), *(f"Error: {fault}" for fault in faults), sep="\n")
    raise typer.Exit(1 if faults else 0)
