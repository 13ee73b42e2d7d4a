"""Studies of factors and settings."""

import typer

from resgat.pipeline.commands.common import Data, Out, Overrides, Preset, plain_errors

app = typer.Typer()


@app.command()
def factors(config: Preset = None, data: Data = None, out: Out = None, overrides: Overrides = None) -> None:
    """Study every factor, alone and beside the others, as a table and a PDF."""
    from resgat.pipeline.study import study
    from resgat.reports.terminal import print_study

    with plain_errors():
        print_study(study(config, data, out, overrides=overrides or ()).folder)
