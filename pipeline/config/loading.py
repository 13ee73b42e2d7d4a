"""Build a config from a preset, a file and overrides, and put its errors in the user's terms."""

import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import starmap
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from resgat.core.arguments import expect
from resgat.core.errors import InputError, suggest
from resgat.core.settings import Settings
from resgat.data.frames import is_frame
from resgat.data.io.sheets import read_text
from resgat.factors.formula_sets import is_file_name
from resgat.pipeline.config.frames import save_data, save_table
from resgat.pipeline.config.schema import Config
from resgat.pipeline.config.writing import as_toml

PRESETS = {file.stem: file for file in sorted((Path(__file__).parent / "presets").glob("*.toml"))}
PATH_KEYS = ["data", "scores", "cache", "network.edges", "universe.exclude"]

Source = str | Path | Mapping[str, Any] | Settings | None
Data = Any
"""A data folder, a pandas or polars frame of bars, or frames by the names of a folder's tables."""
S = TypeVar("S", bound=Settings)


def load_config(
    source: Source = None,
    data: Data = None,
    overrides: Sequence[str] = (),
    own_models: Collection[str] = (),
    scores: Any = None,
) -> Config:
    """A validated config. What is left out is as in the preset `default`, or without data as in `demo`.

    Args:
        source: A preset's name, a TOML file or a mapping. In a mapping, a frame can stand for any table's file.
        data: A data folder, a frame of bars, or frames by name: `bars`, `members`, `fundamentals` and the others.
        overrides: Each as `--set` takes it.
        own_models: The names of the user's own models.
        scores: A frame or a file, for the setting `scores`.

    Example:
        load_config("csi500", "my_data", ["costs.commission_bp=2"]).costs
    """
    for name in own_models:
        expect("A model's name", name, str, "text")
    values, origin = _gather(source, data, overrides)
    return _completed(source, values | ({} if scores is None else {"scores": scores}), origin, own_models)


def load_variants(source: Source, data: Data, overrides: Sequence[str], changes: Iterable[Mapping]) -> list[Config]:
    """One config for each of `changes`, which are values by dotted names."""
    values, origin = _gather(source, data, overrides)
    values = _with_frames_saved(_anchor(values, Path.cwd()), True)
    return [
        _completed(source, reduce(_merge, starmap(_nested, each.items()), values), f"{origin} or --vary")
        for each in changes
    ]


def _completed(source: Source, values: dict[str, Any], origin: str, own_models: Collection[str] = ()) -> Config:
    if "data" not in values:
        if isinstance(source, str) and source in PRESETS and source != "demo":
            raise InputError(f"The preset '{source}' is for real data. Give --data DIR, or run the preset 'demo'.")
        values = _merge(_read("demo")[0], values)
    values = Config().model_dump(include={"models", "cache"}) | values  # A default is neither validated nor anchored.
    return _validate(Config, _with_frames_saved(_anchor(values, Path.cwd()), True), origin, own_models)


def load_settings(kind: type[S], source: Source, data: Data, overrides: Sequence[str]) -> S:
    """The config of a command that has its own, and no presets."""
    values, origin = _gather(Path(source) if isinstance(source, str) else source, data, overrides)
    return _validate(kind, _with_frames_saved(_anchor(values, Path.cwd()), False), origin)


def stored_config(values: dict[str, Any], folder: Path, own_models: Collection[str]) -> Config:
    """A run folder's, which names every setting that its release had."""
    return _validate(Config, values, str(folder / "config.toml"), own_models)


def preset_text(name: str) -> str:
    """A preset with every setting written out."""
    if name not in PRESETS:
        raise InputError(f"'{name}' is not a preset. {suggest(name, PRESETS)}")
    return (
        PRESETS[name].read_text(encoding="utf-8").splitlines()[0]
        + "\n\n"
        + as_toml(_validate(Config, _read(name)[0], name))
    )


def input_files(config: Config) -> list[Path]:
    """The paths that a config reads its tables from."""
    return [path for key in PATH_KEYS if key != "cache" and (path := attrgetter(key)(config))]


def _gather(source: Source, data: Data, overrides: Sequence[str]) -> tuple[dict[str, Any], str]:
    expect("The config", source, str | Path | Mapping | Settings | None, "a preset's name, a TOML file or a mapping")
    expect("overrides", overrides, list | tuple, 'a list, as in ["seed=1"]')
    values, origin = _read(source)
    for override in overrides:
        expect("An override", override, str, 'text, as in "seed=1"')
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
    return _nested(key.strip(), parse_value(text))


def parse_value(text: str) -> Any:
    """As TOML, or else as it stands."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _nested(dotted: str, value: Any) -> dict[str, Any]:
    for part in reversed(dotted.split(".")):
        value = {part: value}
    return value


def _merge(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        expect("A setting's name", key, str, "text")
        below = merged.get(key)
        merged[key] = (
            _merge(below if isinstance(below, Mapping) else {}, value) if isinstance(value, Mapping) else value
        )
    return {key: value for key, value in merged.items() if value is not None}


def _anchor(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Make paths absolute, so that a saved config means the same from anywhere."""

    def absolute(path: str | Path) -> Path:
        return (folder / Path(path).expanduser()).resolve()

    for table, key in _given(values, PATH_KEYS):
        if isinstance(table[key], str | Path):
            table[key] = absolute(table[key])
    for table, key in _given(values, ["factors.sets"]):
        if isinstance(table[key], list | tuple):
            table[key] = [
                str(absolute(name)) if isinstance(name, str | Path) and is_file_name(name) else name
                for name in table[key]
            ]
    return values


def _with_frames_saved(values: dict[str, Any], data_is_folder: bool) -> dict[str, Any]:
    cache = values.get("cache", Config.model_fields["cache"].default)
    expect("cache", cache, Path, "a folder")
    for table, key in _given(values, PATH_KEYS):
        if key == "data" and data_is_folder and not isinstance(table[key], Path):
            table[key] = save_data(table[key], cache.resolve())
        elif is_frame(table[key]):
            table[key] = save_table(table[key], key, cache.resolve())
    return values


def _given(values: dict[str, Any], keys: list[str]) -> Iterator[tuple[dict[str, Any], str]]:
    """For each of these dotted keys that is set, its table and its last part."""
    for dotted in keys:
        section, _, key = dotted.rpartition(".")
        if isinstance(table := values.get(section) if section else values, dict) and key in table:
            yield table, key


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
        problem = f"{error['msg']}, not {'a frame' if is_frame(given) else repr(given)}."
    raise InputError(f"{origin}{(', ' if place else '')}{place}: {problem}")
