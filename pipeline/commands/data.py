"""Filling and checking a data folder."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from resgat.pipeline.commands.common import DAY, Folder, plain_errors

app = typer.Typer()


@app.command("import")
def import_(
    data: Folder,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH...", help="Vendors' files, or folders of them.")
    ] = None,
    columns: Annotated[
        list[str] | None, typer.Option("--column", metavar="OURS=THEIRS", help="For example volume=Lots*100.")
    ] = None,
    date_order: Annotated[str | None, typer.Option(help="dmy or mdy, for dates such as 01/02/2024.")] = None,
    universe: Annotated[str | None, typer.Option(help="Which list of members, if the files hold several.")] = None,
    benchmark: Annotated[str | None, typer.Option(help="Which index, if the files hold several.")] = None,
    as_universe: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="The universe that a list goes into. By default members.")
    ] = None,
    start: Annotated[str | None, typer.Option(metavar="DATE", help="Leave out earlier rows.")] = None,
    end: Annotated[str | None, typer.Option(metavar="DATE", help="Leave out later rows.")] = None,
    prices: Annotated[str | None, typer.Option(help="traded or adjusted, whatever the files look like.")] = None,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="SYMBOL[:DATE]", help="Take rows of set_aside.csv as they are.")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the stored rows that the files contradict.")] = False,
    partial: Annotated[bool, typer.Option("--partial", help="Import the rest even if most is doubtful.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")] = False,
) -> None:
    """Merge vendors' files into a data folder, and say what changed."""
    from resgat.data.importing import import_files

    mapping = {ours.strip(): theirs for ours, _, theirs in (column.partition("=") for column in columns or ())}
    with plain_errors():
        imported = import_files(
            paths or [],
            data,
            columns=mapping,
            date_order=date_order,
            universe=universe,
            benchmark=benchmark,
            as_universe=as_universe,
            start=start,
            end=end,
            prices=prices,
            accept=accept or (),
            remove=remove,
            partial=partial,
            dry_run=dry_run,
        )
    print(imported)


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
    from resgat.pipeline.sizing import require_panel

    with plain_errors():
        summary, faults, notes = check(data, require_panel)
    print(f"{data}: {summary}", *(f"- {note}" for note in notes), *(f"Error: {fault}" for fault in faults), sep="\n")
    raise typer.Exit(1 if faults else 0)
