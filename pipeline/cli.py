"""The command line. Stages are imported inside the commands, so that `--help` answers at once."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from resgat.data.errors import InputError

app = typer.Typer(
    help="Stock selection from daily bars to a tradable backtest.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def backtest(
    config: Annotated[
        str | None, typer.Argument(help="A TOML file, or demo, default, csi500, paper or six_stocks.")
    ] = None,
    data: Annotated[Path | None, typer.Option(help="A data folder. Without one, a simulated market.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run folder. By default a new one under runs/.")] = None,
    overrides: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")] = None,
) -> None:
    """Train the models, trade their scores and write a report."""
    from resgat.pipeline.stages import run
    from resgat.reports.terminal import print_results

    with _plain_errors():
        print_results(run(config, data, out, overrides=overrides or ()).folder)


@app.command()
def init(
    preset: Annotated[str, typer.Argument(help="demo, default, csi500, paper or six_stocks.")] = "default",
) -> None:
    """Write resgat.toml, with every setting of a preset, to edit."""
    from resgat.pipeline.loading import preset_text

    with _plain_errors():
        path, text = Path("resgat.toml"), preset_text(preset)
        if path.exists():
            raise InputError(f"{path} already exists. Move it away first.")
        path.write_text(text, encoding="utf-8")
    print(f"Wrote {path}. Run it with: resgat backtest {path}{' --data DIR' * (preset != 'demo')}")


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(1) from error
