"""Backtests and their reports."""

from pathlib import Path
from typing import Annotated

import typer

from resgat.core.errors import InputError
from resgat.pipeline.commands.common import Data, Out, Overrides, Preset, plain_errors

app = typer.Typer()


@app.command()
def backtest(config: Preset = None, data: Data = None, out: Out = None, overrides: Overrides = None) -> None:
    """Train the models, trade their scores and write a report."""
    from resgat.pipeline.backtest.stages import run
    from resgat.reports.terminal import print_results

    with plain_errors():
        print_results(run(config, data, out, overrides=overrides or ()).folder)


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN_DIR...", help="One run folder, or several to compare.")],
    language: Annotated[str | None, typer.Option(help="en or zh. By default the run's own report.language.")] = None,
    out: Annotated[Path | None, typer.Option(help="The PDF to write.")] = None,
) -> None:
    """Make a run's PDF again without recomputing, or compare several runs."""
    from resgat.reports import report

    with plain_errors():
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

    with plain_errors():
        print_intraday(run_intraday(config, data, out, overrides=overrides or ()).folder)


@app.command()
def init(
    preset: Annotated[str, typer.Argument(help="demo, default, csi500, paper or six_stocks.")] = "default",
) -> None:
    """Write resgat.toml, with every setting of a preset, to edit."""
    from resgat.pipeline.config.loading import preset_text

    with plain_errors():
        path, text = Path("resgat.toml"), preset_text(preset)
        if path.exists():
            raise InputError(f"{path} already exists. Move it away first.")
        path.write_text(text, encoding="utf-8")
    print(f"Wrote {path}. Run it with: resgat backtest {path}{(' --data DIR' if preset != 'demo' else '')}")
