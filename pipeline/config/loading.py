"""Build a config from a preset, a file and overrides, and put its errors in the user's terms."""

import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from resgat.core.errors import InputError, suggest
from resgat.core.settings import Settings
from resgat.data.io.sheets import read_text
from resgat.pipeline.config.schema import Config
from resgat.pipeline.config.writing import as_toml

PRESETS = {file.stem: file for file in sorted((Path(__file__).parent / "presets").glob("*.toml"))}
PATH_KEYS = ["data", "scores", "cache", "network.edges", "universe.exclude"]

Source = str | Path | Mapping[str, Any] | Settings | None
S = TypeVar("S", bound=Settings)


def load_config(
    source: Source = None,
    data: str | Path | None = None,
    overrides: Sequence[str] = (),
    own_models: Collection[str] = (),
) -> Config:
    """A validated config. What is left out is as in the preset `default`, or without data as in `demo`.

    Args:
        source: A preset's name, a TOML file or a mapping.
        data: The data folder.
        overrides: Each as `--set` takes it.
        own_models: The names of the user's own models.

    Example:
        load_config("csi500", "my_data", ["costs.commission_bp=2"]).costs
    """
    preset = source if isinstance(source, str) and source in PRESETS else None
    values, origin = _gather(source, data, overrides)
    if "data" not in values:
        if preset not in (None, "demo"):
            raise InputError(f"The preset '{preset}' is for real data. Give --data DIR, or run the preset 'demo'.")
        values = _merge(_read("demo")[0], values)
    values = Config().model_dump(include={"models", "cache"}) | values  # A default is neither validated nor anchored.
    return _validate(Config, _anchor(values, Path.cwd()), origin, own_models)


def load_settings(kind: type[S], source: Source, data: str | Path | None, overrides: Sequence[str]) -> S:
    """The config of a command that has its own, and no presets."""
    values, origin = _gather(Path(source) if isinstance(source, str) else source, data, overrides)
    return _validate(kind, _anchor(values, Path.cwd()), origin)


def preset_text(name: str) -> str:
    """A preset with every setting written out."""
    if name not in PRESETS:
        raise InputError(f"'{name}' is not a preset. {suggest(name, PRESETS)}")
    return (
        PRESETS[name].read_text(encoding="utf-8").splitlines()[0]
        + "\n\n"
        + as_toml(_validate(Config, _read(name)[0], name))
    )


def _gather(source: Source, data: str | Path | None, overrides: Sequence[str]) -> tuple[dict[str, Any], str]:
    values, origin = _read(source)
    for override in overrides:
        values = _merge(values, _parse_override(override))
    return values | ({} if data is None else {"data": data}), origin + (" or --set" if overrides else "")


def _read(source: Source) -> tuple[dict[str, Any], str]:
    if isinstance(source, Settings):
        return source.model_dump(exclude_none=True), "The config"
    if source is None or isinstance(source, Mapping):
        return _merge({}, source or {}), "The config"
    path = PRESETS.get(source, Path(source)) if isinstance(source, str) else source
    if not path.is_file():
        raise InputError(f"'{source}' is neither a config file nor a preset. {suggest(str(source), PRESETS)}")
    try:
        return _anchor(tomllib.loads(read_text(path)), path.parent), str(source)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Quote text, and write paths with /.") from error


def _parse_override(override: str) -> dict[str, Any]:
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {override}: write it as KEY=VALUE, such as costs.commission_bp=2.")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return value


def _merge(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        below = merged.get(key)
        merged[key] = (
            _merge(below if isinstance(below, Mapping) else {}, value) if isinstance(value, Mapping) else value
        )
    return {key: value for key, value in merged.items() if value is not None}


def _anchor(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Make paths absolute, so that a saved config means the same from anywhere."""
    for dotted in PATH_KEYS:
        section, _, key = dotted.rpartition(".")
        table = values.get(section) if section else values
        if isinstance(table, dict) and isinstance(table.get(key), str | Path):
            table[key] = (folder / Path(table[key]).expanduser()).resolve()
    return values


def _validate(kind: type[S], values: dict[str, Any], origin: str, own_models: Collection[str] = ()) -> S:
    try:
        return kind.model_validate(values, context=own_models)
    except ValidationError as invalid:
        errors = invalid.errors()
    # Where several types would do, the error about a name is the one that helps.
    error = next((e for e in errors if e["type"] == "literal_error" and isinstance(e["input"], str)), errors[0])
    place = ".".join(str(part) for part in error["loc"] if re.fullmatch(r"\w+", str(part)))
    context, given = error.get("ctx", {}), error["input"]
    if error["type"] == "value_error":
        problem = str(context["error"])
    elif choices := re.findall(r"'(\w+)'", str(context.get("expected", context.get("expected_tags", "")))):
        name = str(context.get("tag", given))
        problem = f"'{name}' is not valid here. {suggest(name, choices)}"
    elif error["type"] == "list_type":
        problem = f"""{given!r} is not a list. Write ["a", "b"], and on the command line --set '{place}=["a", "b"]'."""
    else:
        problem = f"{error['msg']}, not {given!r}."
    raise InputError(f"{origin}{(', ' if place else '')}{place}: {problem}")
