"""Options and error handling that the commands share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from resgat.core.errors import InputError

Preset = Annotated[str | None, typer.Argument(help="A TOML file, or demo, default, csi500, paper or six_stocks.")]
Data = Annotated[Path | None, typer.Option(help="A data folder, or vendor files. Without one, a simulated market.")]
Folder = Annotated[Path, typer.Option("--data", help="The data folder.")]
DAY = ["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d"]
Out = Annotated[Path | None, typer.Option(help="The folder to write. By default a new one under runs/.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")]


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        from_polars = "(os error" in str(error)  # As it reports a full disk.
        if not isinstance(error, InputError | OSError) and not from_polars:
            raise
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(1) from error
