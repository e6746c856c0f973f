"""The folders that a job may write to. They outlive neither their use nor, for long, a dead engine."""

import atexit
import fcntl
import os
import stat
import tempfile
import threading
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from onceval.workspace.sandbox.disk import in_thread, remove

_PREFIX = "onceval-rooms-"
_claimed: dict[tuple[int, Path], Path] = {}
_claiming = threading.Lock()


class Room:
    def __init__(self, folder: Path, workdir: str = "") -> None:
        self.folder = folder  # no job sees this one itself
        self.tree, self.home, self.tmp = folder / "tree", folder / "home", folder / "tmp"
        self.workdir = workdir


@asynccontextmanager
async def scratch(parent: Path | None = None) -> AsyncIterator[Room]:
    """An empty room, by default among the system's temporary files."""
    made: list[Room] = []  # so that it is removed even if we are cancelled while it is made

    def make() -> None:
        made.append(room := Room(Path(tempfile.mkdtemp(prefix="", dir=own_folder(parent)))))
        for folder in room.tree, room.home, room.tmp:
            folder.mkdir()

    try:
        await in_thread(make)
        yield made[0]
    finally:
        for room in made:
            await in_thread(_clear, room)


def _clear(room: Room) -> None:
    try:
        for folder in room.tree, room.home, room.tmp, room.folder:
            folder.rmdir()  # most short jobs write nothing, and this spares them a process
    except OSError:
        remove(room.folder)


def own_folder(parent: Path | None = None) -> Path:
    """This process's, under a lock that the kernel drops at its death. The first call sweeps the others."""
    parent = Path(parent or tempfile.gettempdir()).resolve()
    with _claiming:
        key = os.getpid(), parent
        if key not in _claimed or not _claimed[key].exists():
            parent.mkdir(parents=True, exist_ok=True)
            _sweep(parent)
            # Another process may sweep a new folder before we have locked it.
            while _lock(folder := Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))) is None:
                pass
            _claimed[key] = folder
        return _claimed[key]


def _lock(folder: Path) -> int | None:
    with ExitStack() as stack, suppress(FileNotFoundError, BlockingIOError):
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(os.close, fd)
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        folder.lstat()
        stack.pop_all()
        return fd
    return None


def _sweep(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid() and (fd := _lock(folder)) is not None:
                remove(folder)
                os.close(fd)


@atexit.register
def _leave() -> None:
    for (pid, _), folder in _claimed.items():
        if pid == os.getpid():
            remove(folder)


def read(folder: Path, name: str, limit: int = 16 << 20) -> bytes | None:
    """A file that a job wrote. None if it is missing, too large, not a plain file or behind a link."""
    with ExitStack() as stack, suppress(OSError):
        fd = None
        for part in str(folder), *Path(name.lstrip("/")).parts:
            if part == "..":
                return None
            fd = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=fd)
            stack.callback(os.close, fd)
        assert fd is not None
        if stat.S_ISREG((status := os.fstat(fd)).st_mode) and status.st_size <= limit:
            with open(fd, "rb", closefd=False) as file:
                return file.read(limit)
    return None
