"""The config reference, written from the config's own types: `python -m resgat.pipeline.reference docs/config.md`."""

import sys
from collections.abc import Iterator
from pathlib import Path

from resgat.core.settings import Settings
from resgat.pipeline.config.schema import Config
from resgat.pipeline.config.writing import inline, meaning
from resgat.pipeline.intraday import IntradayConfig

BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
HEAD = """# Config reference

Every setting, with its value in the preset `default`. [Running](running.md#config) says how to change one. This page is
written from the types by `make docs`.
"""


def reference() -> str:
    return "\n".join(
        [HEAD, *_sections("Top level", Config(), "##"), *_sections("`resgat intraday`", IntradayConfig(), "###")]
    )


def _sections(title: str, config: Settings, level: str) -> Iterator[str]:
    yield from _table(f"## {title}", config)
    for name, section in config:
        if isinstance(section, Settings) and dict(section):
            yield from _table(f"{level} `[{name}]`", section)


def _table(heading: str, settings: Settings) -> Iterator[str]:
    yield f"{heading}\n\n| Setting | Default | Range | Meaning |\n|---|---|---|---|"
    for name, value in settings.model_dump(mode="json").items():
        if not isinstance(getattr(settings, name), Settings):
            field = type(settings).model_fields[name]
            bounds = [
                f"{word} {getattr(rule, key):,}"
                for rule in field.metadata
                for key, word in BOUNDS.items()
                if hasattr(rule, key)
            ]
            default = "unset" if value is None else f"`{inline(value)}`".replace("\\\\", "/")
            yield f"| `{name}` | {default} | {', '.join(bounds)} | {' '.join(meaning(field).split())} |"
    yield ""


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference(), encoding="utf-8")
