"""Write whole or not at all: under another name, onto the disk, and then with one rename."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".partial-"
Files = dict[str, bytes]
"""A folder's content, for another process."""


@contextmanager
def scratch_folder(inside: Path) -> Iterator[Path]:
    """For drafts. It is on the same disk as their targets, so that they can be renamed."""
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=inside) as scratch:
        yield Path(scratch)


def put_in_place(draft: Path, target: Path) -> None:
    """Rename a file or a folder. It is flushed first, so that a power cut cannot leave the target with empty files."""
    for path in [draft, *draft.rglob("*")]:
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
    draft.replace(target)


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """A path at which to make a file or a folder. It becomes `target` if the block ends without an error."""
    with scratch_folder(target.parent) as scratch:
        yield scratch / target.name
        put_in_place(scratch / target.name, target)


def pack(folder: Path) -> Files:
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def unpack(files: Files, folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
