"""Sets of formulas: the shipped ones, and TOML files that users write or `resgat mine` does."""

import tomllib
from collections.abc import Iterable, Mapping
from datetime import date
from functools import cache
from pathlib import Path
from typing import NamedTuple

import tomli_w

from resgat.core.errors import InputError, suggest
from resgat.data.io.sheets import read_text

SETS = {file.stem: file for file in sorted((Path(__file__).parent / "sets").glob("*.toml"))}
RECORD, HELPER = "mining", "_"


class FormulaSet(NamedTuple):
    formulas: dict[str, str]
    last_day: date | None = None
    """The last that was seen when the formulas were chosen."""

    @property
    def factors(self) -> dict[str, str]:
        """Without the helpers, which are there only for other formulas to name."""
        return {name: text for name, text in self.formulas.items() if not name.startswith(HELPER)}

    def as_toml(self, tried: int) -> str:
        return tomli_w.dumps({**self.formulas, RECORD: {"last_day": self.last_day, "tried": tried}})


def is_file_name(name: str | Path) -> bool:
    return Path(name).suffix.lower() == ".toml"


def check_set_name(name: str | Path) -> None:
    if name not in SETS and not is_file_name(name):
        raise InputError(f"'{name}' is not a factor set, nor a .toml file. {suggest(str(name), SETS)}")


def read_set(name: str | Path) -> FormulaSet:
    """A shipped set by its name, or a file of `name = "formula"`."""
    check_set_name(name)
    path = SETS.get(str(name)) or Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"The factor set {path} does not exist. Correct the path.")
    try:
        entries = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{path} is not valid TOML: {error}. Write each line as name = "formula".') from error
    if wrong := [key for key, text in entries.items() if not isinstance(text, dict if key == RECORD else str)]:
        raise InputError(f"""{path}: '{wrong[0]}' is not a formula. Write name = "formula", above any [table].""")
    if (record := entries.pop(RECORD, None)) is None:
        return FormulaSet(entries)
    if late := [key for key in record if key not in ("last_day", "tried")]:
        raise InputError(f"{path}: '{late[0]}' stands under [{RECORD}], and so is no factor. Move it above.")
    if type(record.get("last_day")) is not date:
        raise InputError(f"{path}: [{RECORD}] needs the last day that was seen, as last_day = 2019-12-31.")
    return FormulaSet(entries, record["last_day"])


def formula_set(name: str | Path) -> dict[str, str]:
    return read_set(name).factors


@cache
def shipped_formulas() -> Mapping[str, str]:
    """Any formula may name these, whether or not their sets are in use."""
    return {name: text for each in SETS for name, text in formula_set(each).items()}


def refuse_seen_days(sets: Iterable[str], first_fill: date) -> None:
    """A formula that was chosen for its returns on some days cannot be tested on them."""
    for name in sets:
        if (last_day := read_set(name).last_day) and first_fill <= last_day:
            raise InputError(
                f"The set {name} was mined on days up to {last_day}, and the test would begin on {first_fill}. "
                "Set split.test_start to a later day, or mine again with an earlier mining.end."
            )
