"""Put a run's files in place, all or none, and without touching any that is the user's.

A run drafts its files and lists the renames that they need. One rename of the draft commits it. If a later one fails,
those before it are undone; if the run is killed, the next one finishes them.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from pathlib import Path

from resgat.core.errors import InputError
from resgat.core.files import put_in_place
from resgat.pipeline.nightly.status import STATUS, read_status, write_status

ROOT, DRAFT, COMMITTED, MOVES = "state", ".draft", ".outbox", "moves.json"
ORDERS, BASKET, LATER_BASKET = "orders.csv", "basket.csv", "basket_after_sales.csv"
TO_SEND = [ORDERS, BASKET, LATER_BASKET]
FOR_THE_REPORT = ["report.pdf", "paper.parquet", "ic.parquet", "exposures.parquet", "account.parquet"]
UNLISTED = [ORDERS, "blocked.csv", "holdings.csv", "scores.parquet", "weights.parquet", *FOR_THE_REPORT]
"""The files of a night whose status does not list them, as in 0.2.0."""
ASIDE = r"\.resgat\d*(?=\.)"
"""Marks a file of ours whose name the user had taken."""


class Outbox:
    def __init__(self, out: Path, inputs: Collection[Path] = ()) -> None:
        """`inputs` are the user's, even if we wrote them."""
        self.out, self.draft, self.inputs = out, out / ROOT / DRAFT, [file for file in inputs if file.exists()]
        self.moves: list[tuple[Path, Path]] = []
        self.draft.mkdir(parents=True)

    def move(self, source: Path, target: Path) -> None:
        self.moves.append((source, target))

    def discard(self, path: Path) -> None:
        self.move(path, self.draft / f"discarded-{len(self.moves)}")

    def add_folder(self, draft: Path, target: Path, kept: Collection[str] = (), to_send: bool = False) -> None:
        """The draft's files take the place of ours in `target`, but for those `kept`. Earlier ones stay on record.

        If its orders are `to_send`, a file of the user's that could be taken for them is an error.
        """
        status, new = read_status(draft), {file.name: digest(file) for file in sorted(draft.iterdir())}
        before = read_status(target)
        old = {name: mark for name, mark in own_files(target).items() if not self._is_input(target / name)}
        stay = {name: mark for name, mark in old.items() if _plain(name) in kept and _plain(name) not in new}
        leave = {name: mark for name, mark in old.items() if name not in stay}
        free = {*leave, *([STATUS] if before else [])}
        names = {name: self._name_for(name, target, free, to_send) for name in new}
        del new[STATUS]
        status["files"] = dict(sorted((stay | {names[name]: mark for name, mark in new.items()}).items()))
        write_status(draft / STATUS, status)
        if not target.exists():
            self.move(draft, target)
        elif status != before:
            self._replace(draft, target, names, new, leave, bool(before))

    def commit(self) -> None:
        if not self.moves:
            return
        committed = self.out / ROOT / COMMITTED

        def stored(path: Path) -> str:
            path = committed / path.relative_to(self.draft) if path.is_relative_to(self.draft) else path
            return path.relative_to(self.out).as_posix()

        (self.draft / MOVES).write_text(json.dumps([[*map(stored, move)] for move in self.moves]), encoding="utf-8")
        put_in_place(self.draft, committed)
        finish(self.out, is_new=True)

    def _replace(
        self,
        draft: Path,
        target: Path,
        names: dict[str, str],
        new: dict[str, str],
        old: dict[str, str],
        has_status: bool,
    ) -> None:
        """Old orders go first and new ones come last, so that orders never lie among another version's files."""
        differing = {name for name, mark in old.items() if mark != new.get(_plain(name)) or name != names[_plain(name)]}
        on_record = {name for name in differing if _plain(name) not in FOR_THE_REPORT}
        if on_record:
            on_record |= {name for name in old if name.endswith(".csv")} | {STATUS}
        number = next(n for n in count(1) if not any(target.glob(f"*.{n}.*")))
        for name in sorted(differing | on_record | ({STATUS} if has_status else set()), key=_sequence, reverse=True):
            file = target / name
            if name in on_record or not old.get(name, True):
                self.move(file, file.with_suffix(f".{number}{file.suffix}"))
            else:
                self.discard(file)
        for name in sorted(names, key=_sequence):
            if names[name] not in old or names[name] in differing | on_record:
                self.move(draft / name, target / names[name])

    def _name_for(self, name: str, target: Path, free: Collection[str], to_send: bool) -> str:
        stem, suffix = name.split(".")
        choices = (name if n == 0 else f"{stem}.resgat{n if n > 1 else ''}.{suffix}" for n in count())
        chosen = next(choice for choice in choices if choice in free or not (target / choice).exists())
        if chosen != name and to_send and name in [*TO_SEND, STATUS]:
            raise InputError(
                f"{target / name} is not the nightly job's, or has been changed, and could be taken for tonight's. "
                "Move it away, and run again."
            )
        return chosen

    def _is_input(self, file: Path) -> bool:
        return any(map(file.samefile, self.inputs))


def finish(out: Path, is_new: bool = False) -> None:
    """Make the committed renames that are not yet made, and clear away any draft."""
    committed, done = out / ROOT / COMMITTED, []
    moves = json.loads((committed / MOVES).read_bytes()) if (committed / MOVES).exists() else []
    try:
        for source, target in ((out / source, out / target) for source, target in moves):
            if source.exists() and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                put_in_place(source, target)
                done.append((source, target))
            elif source.exists() and source.is_relative_to(committed):
                raise InputError(
                    f"{target} is in the way of a night that was interrupted. Move it away, and run again."
                )
    except Exception:
        with suppress(OSError, InputError):  # What cannot be undone is finished by the next run.
            for source, target in reversed(done):
                put_in_place(target, source)
            if is_new:
                (committed / MOVES).unlink()
        raise
    (committed / MOVES).unlink(missing_ok=True)
    for folder in (committed, out / ROOT / DRAFT):
        if folder.exists():
            shutil.rmtree(folder)


def own_files(folder: Path, only: Collection[str] | None = None) -> dict[str, str]:
    """Those that are still as we wrote them, with their digests. A digest is empty where none was kept."""
    status = read_status(folder)
    listed = status.get("files", dict.fromkeys(UNLISTED if status.get("status") == "ok" else [], ""))
    present = {
        file.name: file for file in folder.glob("*") if file.is_file() and (not only or _plain(file.name) in only)
    }
    return {
        name: mark for name, mark in listed.items() if name in present and (not mark or mark == digest(present[name]))
    }


def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]


def _plain(name: str) -> str:
    return re.sub(ASIDE, "", name)


def _sequence(name: str) -> tuple[bool, bool, str]:
    return name in TO_SEND, name == STATUS, name
