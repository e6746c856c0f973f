"""Kernel locks. One is released when its process dies, however it dies, and never taken from it."""

import fcntl
import os
import socket
import time
from pathlib import Path
from typing import Literal

import msgspec

from onceval.core.identity import identify

Urgency = Literal["drain", "now"]


class Owner(msgspec.Struct):
    type: str = "?"
    pid: int = 0
    host: str = "?"
    experiment: str = ""


class Lock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._request = path.with_suffix(".stop")
        self._fd: int | None = None

    def acquire(self, shared: bool = False, tries: int = 3) -> bool:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        fd = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        # Someone who merely looks holds the lock for an instant, so one refusal is not final.
        for tried in range(tries):
            if tried:
                time.sleep(0.01)
            if _try(fd, fcntl.LOCK_SH if shared else fcntl.LOCK_EX):
                self._fd = fd
                self._request.unlink(missing_ok=True)
                return True
        os.close(fd)
        return False

    def stamp(self, kind: str, experiment: str = "") -> None:
        assert self._fd is not None
        stamp = msgspec.json.encode(Owner(kind, os.getpid(), socket.gethostname(), experiment))
        os.pwrite(self._fd, stamp.ljust(512), 0)

    def release(self) -> None:
        if self._fd is not None:
            os.ftruncate(self._fd, 0)
            fcntl.flock(self._fd, fcntl.LOCK_UN)  # a target's forked child may still hold the descriptor
            os.close(self._fd)
            self._fd = None

    def owner(self) -> Owner | None:
        try:
            with self._path.open("rb") as file:
                return (
                    None
                    if _try(file.fileno(), fcntl.LOCK_SH)
                    else msgspec.json.decode(file.read(), type=Owner)
                )
        except FileNotFoundError:
            return None
        except msgspec.DecodeError:
            return Owner()  # held, and not yet stamped

    def ask_to_stop(self, urgency: Urgency) -> None:
        """By a file and not a signal, since the owner's pid may be another container's."""
        with self._request.open("a") as file:
            file.write(urgency)

    def asked_to_stop(self) -> Urgency | None:
        if not self._request.exists():
            return None
        return "now" if "now" in self._request.read_text() else "drain"


def machine_lock(kind: str, name: str) -> Lock:
    """One that all of this user's evals share, whatever their folder."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return Lock(state / "onceval/locks" / f"{kind}-{identify(name).hex()}.lock")


def _try(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
