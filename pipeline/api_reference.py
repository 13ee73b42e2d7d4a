"""The Python reference, written from the docstrings: `python -m resgat.pipeline.api_reference docs/api.md`."""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel

STAGES = ["pipeline", "data", "factors", "models", "backtest", "reports"]
ALSO = {"pipeline": ["study.study"], "data": ["minutes.read_minutes"]}
"""What the manual names by its module."""
HEAD = """# Python reference

`import resgat` is enough: each stage loads on first use. Bad input raises `resgat.data.InputError`. This page is
written from the docstrings by `make docs`.
"""


def api_reference() -> str:
    lines = [HEAD]
    for stage in STAGES:
        lines.append(f"## `resgat.{stage}`\n")
        for name in [*import_module(f"resgat.{stage}").__all__, *ALSO.get(stage, [])]:
            module, _, attribute = f"resgat.{stage}.{name}".rpartition(".")
            lines += _entry(name, getattr(import_module(module), attribute))
    return "\n".join(lines)


def _entry(name: str, thing: Any) -> Iterator[str]:
    if inspect.isclass(thing) and issubclass(thing, BaseModel):
        yield f"### `{name}`\n\nIts fields are in the [config reference](config.md).\n"
        return
    node = ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]
    assert isinstance(node, ast.FunctionDef | ast.ClassDef)
    yield f"### `{name}`\n"
    if isinstance(node, ast.FunctionDef):
        yield f"`{_call(node)}`\n"
    yield from _docstring(ast.get_docstring(node) or "")
    members = dict(_members(node)) if isinstance(node, ast.ClassDef) else {}
    if plain := [f"`{member}`" for member, meaning in members.items() if not meaning]:
        yield f"It has {', '.join(plain)}.\n"
    if rows := [_row(member, meaning) for member, meaning in members.items() if meaning]:
        yield "\n".join(["| Member | Meaning |", "|---|---|", *rows, ""])


def _docstring(text: str) -> Iterator[str]:
    prose, *sections = re.split(r"(?m)^(Args|Returns|Example):\n", text)
    if prose:
        yield prose.strip() + "\n"
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if title == "Args":
            rows = [_row(*row.split(": ", 1)) for row in re.split(r"\n(?=\S)", body)]
            yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows, ""])
        else:
            yield f"```py\n{body}\n```\n" if title == "Example" else f"Returns: {body}\n"


def _members(node: ast.ClassDef) -> Iterator[tuple[str, str]]:
    for item, following in pairwise([*node.body, None]):
        if isinstance(item, ast.AnnAssign) and not (name := ast.unparse(item.target)).startswith("_"):
            yield name, ast.literal_eval(following.value) if isinstance(following, ast.Expr) else ""
        elif isinstance(item, ast.FunctionDef) and not item.name.startswith("_"):
            is_property = any("property" in ast.unparse(each) for each in item.decorator_list)
            yield item.name if is_property else _call(item), ast.get_docstring(item) or ""


def _call(node: ast.FunctionDef) -> str:
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return f"{node.name}({re.sub(r'^self(, )?', '', ast.unparse(node.args))})"


def _row(name: str, meaning: str) -> str:
    return f"| `{name}` | {' '.join(meaning.split()).replace('|', '&#124;')} |"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(api_reference(), encoding="utf-8")
