"""The command line. Stages are imported inside the commands, so that `--help` answers at once."""

import atexit
import gc
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from resgat.core.errors import InputError

app = typer.Typer(
    help="Stock selection from daily bars to a tradable backtest.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


Preset = Annotated[str | None, typer.Argument(help="A TOML file, or demo, default, csi500, paper or six_stocks.")]
Data = Annotated[Path | None, typer.Option(help="A data folder, or vendor files. Without one, a simulated market.")]
Folder = Annotated[Path, typer.Option("--data", help="The data folder.")]
DAY = ["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d"]
Out = Annotated[Path | None, typer.Option(help="The folder to write. By default a new one under runs/.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")]


@app.callback()
def _start() -> None:
    # The libraries make millions of objects as they load. Searching those for cycles costs a second of each command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows code page lacks most Chinese names.
        sys.stdout.reconfigure(errors="backslashreplace")


@app.command()
def backtest(config: Preset = None, data: Data = None, out: Out = None, overrides: Overrides = None) -> None:
    """Train the models, trade their scores and write a report."""
    from resgat.pipeline.backtest.stages import run
    from resgat.reports.terminal import print_results

    with _plain_errors():
        print_results(run(config, data, out, overrides=overrides or ()).folder)


@app.command()
def factors(config: Preset = None, data: Data = None, out: Out = None, overrides: Overrides = None) -> None:
    """Study every factor on its own, as a table and a PDF."""
    from resgat.pipeline.study import study
    from resgat.reports.terminal import print_study

    with _plain_errors():
        print_study(study(config, data, out, overrides=overrides or ()).folder)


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
    overrides: Overrides = None,
) -> None:
    """Write tomorrow's orders. The exit code tells a scheduler how it went."""
    from resgat.pipeline.nightly.job import run_nightly

    with _plain_errors():
        night = run_nightly(config, data, out, date=date, holdings=holdings, cash=cash, overrides=overrides or ())
    if night.folder:
        print(f"{night.message} See {night.folder / 'orders.csv'}", *night.flags.values(), sep="\n")
    elif night.exit_code or date:
        print(f"No orders ({night.status}): {night.message}", file=sys.stderr)
    raise typer.Exit(night.exit_code)


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN_DIR...", help="One run folder, or several to compare.")],
    language: Annotated[str | None, typer.Option(help="en or zh. By default the run's own report.language.")] = None,
    out: Annotated[Path | None, typer.Option(help="The PDF to write.")] = None,
) -> None:
    """Make a run's PDF again without recomputing, or compare several runs."""
    from resgat.reports import report

    with _plain_errors():
        print(f"Report: {report(runs, language=language, out=out)}")


@app.command()
def intraday(
    config: Annotated[str | None, typer.Argument(help="A TOML file. Without one, the paper's settings.")] = None,
    data: Annotated[Path | None, typer.Option(help="A file of minute bars. Without one, simulated minutes.")] = None,
    out: Out = None,
    overrides: Overrides = None,
) -> None:
    """Time one instrument minute by minute with DDPG-LSTM, beside its baselines."""
    from resgat.pipeline.intraday import run_intraday
    from resgat.reports.intraday.pages import print_intraday

    with _plain_errors():
        print_intraday(run_intraday(config, data, out, overrides=overrides or ()).folder)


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
    with _plain_errors():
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

    with _plain_errors():
        print(f"{data} reaches {fetch(source, data, universe, start and start.date(), track)}.")


@app.command()
def check(data: Folder) -> None:
    """List what is missing, doubtful or impossible in the data."""
    from resgat.data.checks import check

    with _plain_errors():
        summary, faults, notes = check(data)
    print(f"{data}: {summary}", *(f"- {note}" for note in notes), *(f"Error: {fault}" for fault in faults), sep="\n")
    raise typer.Exit(1 if faults else 0)


@app.command()
def init(
    preset: Annotated[str, typer.Argument(help="demo, default, csi500, paper or six_stocks.")] = "default",
) -> None:
    """Write resgat.toml, with every setting of a preset, to edit."""
    from resgat.pipeline.config.loading import preset_text

    with _plain_errors():
        path, text = Path("resgat.toml"), preset_text(preset)
        if path.exists():
            raise InputError(f"{path} already exists. Move it away first.")
        path.write_text(text, encoding="utf-8")
    print(f"Wrote {path}. Run it with: resgat backtest {path}{(' --data DIR' if preset != 'demo' else '')}")


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        from_polars = "(os error" in str(error)  # As it reports a full disk.
        if not isinstance(error, InputError | OSError) and not from_polars:
            raise
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(1) from error
