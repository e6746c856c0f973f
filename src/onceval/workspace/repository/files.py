"""Reads and writes a tree that an agent has had its hands on. No link in it is ever followed."""

import os
import stat
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from onceval.workspace.repository.git import EXECUTABLE, FILE, LINK, Content
from onceval.workspace.sandbox.disk import remove, walk

LITTER = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"})
MAX_PATH = 768  # bytes; with the workspace's own path it must fit macOS's 1,024


def checked(name: str) -> str:
    """A relative path in its plain form. Raises ValueError."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or "\0" in name or not parts or {"..", ".git"} & {part.lower() for part in parts}:
        raise ValueError(f"{name!r} must be a relative path within the workspace, and outside .git")
    return "/".join(parts)


def is_litter(name: str) -> bool:
    return not LITTER.isdisjoint(name.split("/")[:-1])


def above(name: str) -> Iterator[str]:
    """The folders that a path is in, innermost first."""
    while name := name.rpartition("/")[0]:
        yield name


def under(name: str, paths: Container[str]) -> bool:
    return name in paths or any(folder in paths for folder in above(name))


def scan(tree: Path, left_out: list[str] | None = None) -> dict[str, os.stat_result]:
    """The files and links that git can hold. The others are named in `left_out`."""
    left_out = [] if left_out is None else left_out

    def skip(name: str, entry: os.DirEntry[str]) -> bool:
        unfit = entry.name.lower() == ".git" or (
            len(name) * 4 > MAX_PATH and len(os.fsencode(name)) > MAX_PATH
        )
        if entry.is_symlink():
            unfit = unfit or ".gitmodules" in name.lower().split("/")
        if unfit and name != ".git":
            left_out.append(name)
        return unfit

    found = {}
    if _is_folder(str(tree)):
        for name, status in walk(tree, skip):
            if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                found[name] = status
            elif stat.S_ISDIR(status.st_mode):
                _allow(f"{tree}/{name}", status, 0o700)
            else:
                left_out.append(name)
    return found


def content(path: str) -> Content:
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        return Content(LINK, os.fsencode(os.readlink(path)))
    _allow(path, status, 0o400)
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
        return Content(EXECUTABLE if status.st_mode & 0o100 else FILE, file.readall())


def contents(tree: Path, names: Iterable[str]) -> Iterator[tuple[str, Content]]:
    return ((name, content(f"{tree}/{name}")) for name in names)


def listing(folder: Path) -> list[str]:
    """The files and links in one of the user's folders, less caches and what is git's or ours."""
    found = walk(folder, lambda _, entry: entry.name in LITTER or entry.name.lower() in (".git", ".onceval"))
    return sorted(
        name for name, status in found if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
    )


def lay(tree: Path, files: Iterable[tuple[str, Content]]) -> None:
    """Writes files, and replaces whatever is in their way."""
    ready: set[str] = set()
    for name, (mode, data) in files:
        for folder in ["", *reversed(list(above(name)))]:
            if folder not in ready and not _is_folder(path := f"{tree}/{folder}".rstrip("/")):
                _clear(path)
                os.mkdir(path)
                os.chmod(path, 0o755)
            ready.add(folder)
        if name in ready:
            ready.clear()
        _clear(path := f"{tree}/{name}")  # not overwritten, since it may have other names
        if mode == LINK:
            os.symlink(data, os.fsencode(path))
        else:
            with open(path, "xb") as file:
                file.write(data)
                os.fchmod(file.fileno(), 0o755 if mode == EXECUTABLE else 0o644)


def delete(tree: Path, names: Iterable[str]) -> None:
    """Removes paths, and the folders that this leaves empty, as git does."""
    for name in names:
        folders = [f"{tree}/{folder}" for folder in above(name)]
        if all(map(_is_folder, [str(tree), *reversed(folders)])) and os.path.lexists(f"{tree}/{name}"):
            _clear(f"{tree}/{name}")
            with suppress(OSError):
                for folder in folders:
                    os.rmdir(folder)


def set_times(folder: Path, time: int) -> None:
    for name in ["", *(name for name, _ in walk(folder))]:
        os.utime(f"{folder}/{name}", (time, time), follow_symlinks=False)


def _is_folder(path: str) -> bool:
    """A real one, which we may now read and write."""
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return False
    if stat.S_ISDIR(status.st_mode):
        _allow(path, status, 0o700)
    return stat.S_ISDIR(status.st_mode)


def _allow(path: str, status: os.stat_result, rights: int) -> None:
    if status.st_mode & rights != rights:
        os.chmod(path, stat.S_IMODE(status.st_mode) | rights)


def _clear(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except (IsADirectoryError, PermissionError):
        remove(path)
