"""Studies of factors and settings."""

from typing import Annotated

import typer

from resgat.pipeline.commands.common import Data, Out, Overrides, Preset, plain_errors

app = typer.Typer()


@app.command()
def factors(config: Preset = None, data: Data = None, out: Out = None, overrides: Overrides = None) -> None:
    """Study every factor, alone and beside the others, as a table and a PDF."""
    from resgat.pipeline.study import study
    from resgat.reports.research.terminal import print_study

    with plain_errors():
        print_study(study(config, data, out, overrides=overrides or ()).folder)


@app.command()
def mine(config: Preset = None, data: Data = None, out: Out = None, overrides: Overrides = None) -> None:
    """Search for formulas that add to the factors in use, and write them as a set."""
    from resgat.pipeline import mining
    from resgat.reports.research.terminal import print_mining

    with plain_errors():
        print_mining(mining.mine(config, data, out, overrides=overrides or ()).folder)


@app.command()
def sweep(
    vary: Annotated[list[str], typer.Option(metavar="KEY=LIST", help="A setting's values, as in seed=0,1,2.")],
    config: Preset = None,
    data: Data = None,
    out: Out = None,
    overrides: Overrides = None,
) -> None:
    """Backtest every combination of some settings, and say which differences are more than luck."""
    from resgat.pipeline import sweeping
    from resgat.reports.research.terminal import print_sweep

    with plain_errors():
        print_sweep(sweeping.sweep(config, data, out, vary=vary, overrides=overrides or ()).folder)
