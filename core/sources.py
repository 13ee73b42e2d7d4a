"""A digest of a module's source and of everything of ours that it imports, for keys of cached work."""

import hashlib
import re
import sys
from functools import cache
from pathlib import Path

PACKAGES = Path(__file__).parent.parent
"""The folder of `data`, `factors` and the others, in a checkout and in an installation alike."""
IMPORT = re.compile(rb"^\s*from (resgat[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def source_digest(*modules: str) -> str:
    """Changes when one of these modules does, or any module of ours that they import, however indirectly."""
    reached, waiting = set(), list(modules)
    while waiting:
        if (module := waiting.pop()) not in reached:
            reached.add(module)
            waiting += _imports(module)
    return hashlib.sha256(b"".join(_source(module) for module in sorted(reached))).hexdigest()


def _file(module: str) -> Path:
    if not module.startswith("resgat"):
        return Path(str(sys.modules[module].__file__))
    return PACKAGES.joinpath(*module.split(".")[1:]).with_suffix(".py")


@cache
def _source(module: str) -> bytes:
    return _file(module).read_bytes()


@cache
def _imports(module: str) -> list[str]:
    found = []
    for origin, names in IMPORT.findall(_source(module)):
        found += [origin.decode(), *(f"{origin.decode()}.{name}" for name in re.findall(r"\w+", names.decode()))]
    return [name for name in found if _file(name).is_file()]
