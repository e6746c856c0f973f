"""The `.onceval` folder: the ledger, and the small files that stand beside it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from onceval.core.errors import Damage, Mistake
from onceval.core.identity import identify
from onceval.core.notes import Index
from onceval.ledger.lock import Lock
from onceval.ledger.sqlite import SALVAGE

FOLDER = ".onceval"
BALLAST = 4 << 20


class Home:
    def __init__(self, project: Path, ledger: str | None = None, file: str = "") -> None:
        """`project` is the folder of the eval file `file`. The indexes stay there wherever the ledger is."""
        self.project, self.file = project, file
        self.folder = project / FOLDER
        if ledger and re.match(r"(?!sqlite:)\w+://", ledger):
            raise Mistake("--ledger takes the path of a SQLite file. No other kind of ledger is supported.")
        path = Path(re.sub("^sqlite:(//)?", "", ledger)).expanduser() if ledger else self.folder / "ledger.db"
        self.ledger = path.resolve()
        self._locks = self.ledger.with_name(f"{self.ledger.name}-locks")

    def create(self) -> None:
        for folder in (self.folder, self.ledger.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (ignore := self.folder / ".gitignore").exists():
            ignore.write_text("*\n")

    def lock(self, name: str) -> Lock:
        """Held by the one owner of an eval."""
        return Lock(self._locks / f"{_file_name(name)}.lock")

    def ledger_lock(self) -> Lock:
        """Shared by all engines, so that a salvage can have the file to itself."""
        return Lock(self._locks / "ledger")

    def index_file(self, experiment: str) -> Path:
        return self.folder / "experiments" / f"{experiment}.json"

    def index_files(self) -> list[Path]:
        return sorted((self.folder / "experiments").glob("*.json"))

    def indexes(self, name: str | None = None) -> list[Index]:
        return [index for index in map(read_index, self.index_files()) if name in (None, index.name)]

    def write_index(self, index: Index) -> None:
        index.ledger_path = os.path.relpath(self.ledger, self.project)
        text = msgspec.json.format(msgspec.json.encode(index), indent=0) + b"\n"
        _replace(self.index_file(index.experiment), text)

    def _pointers(self, name: str) -> list[Path]:
        """The file's own, and then that of the last file with this name."""
        return [self.folder / "current" / _file_name(key) for key in (f"{name} {self.file}", name)]

    def current(self, name: str) -> str | None:
        """The experiment that the eval was last run as. Going back to a finished one writes no record."""
        return next(
            (path.read_text(errors="replace") for path in self._pointers(name) if path.exists()), None
        )

    def make_current(self, name: str, experiment: str) -> None:
        for path in self._pointers(name):
            if not path.exists() or path.read_bytes() != experiment.encode():
                _replace(path, experiment.encode())

    @contextmanager
    def ballast(self, name: str) -> Iterator[Path]:
        """Disk space held back. Deleting it lets the answers in flight be stored when the disk fills."""
        path = self._locks / f"{_file_name(name)}.ballast"
        try:
            path.write_bytes(bytes(BALLAST))
        except OSError:
            path.unlink(missing_ok=True)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)


def read_index(path: Path) -> Index:
    try:
        index = msgspec.json.decode(path.read_bytes(), type=Index)
        if index.experiment != path.stem:
            raise ValueError("it names another experiment")
        if not index.draws or not all(
            0 <= n < 2**48 for run in index.draws for n in (*run, index.head.commit)
        ):
            raise ValueError("a number is out of range")
    except (ValueError, RecursionError) as error:
        raise Damage(f"The index {path} is damaged: {error}. {SALVAGE}") from error
    return index


def _file_name(name: str) -> str:
    """Safe on any file system, including those that ignore letter case."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:40]}-{identify(name).hex()[:8]}"


def _replace(path: Path, data: bytes) -> None:
    """Leaves the old content or the new, whenever the power goes."""
    changed = [path.parent] if path.parent.exists() else [path.parent, path.parent.parent]
    path.parent.mkdir(parents=True, exist_ok=True)
    with (draft := path.with_suffix(".draft")).open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    for folder in changed:
        os.fsync(fd := os.open(folder, os.O_RDONLY))
        os.close(fd)
