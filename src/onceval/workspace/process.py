"""Runs one process, and leaves nothing of it behind."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from weakref import WeakSet

from onceval.core.dispatch import Raw

MAX_OUTPUT = 64 << 20
KEPT_STDERR = 8 << 10

_SENTINEL = """groups=; trap '' INT TERM HUP; while read group; do groups="$groups -$group"; done; kill -s KILL -- $groups 0"""
_sentinels: WeakSet[subprocess.Popen[bytes]] = WeakSet()


def sentinel(group: int | None = 0) -> subprocess.Popen[bytes]:
    """A shell that kills its process group, and those named on its input, when this process dies.

    Even SIGKILL closes that input. It leads a new group, or with None joins ours.
    """
    quiet = subprocess.DEVNULL
    shell = subprocess.Popen(
        ["/bin/sh", "-c", _SENTINEL],
        0,
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        process_group=group,
    )
    _sentinels.add(shell)
    return shell


def _let_go() -> None:
    """A forked worker, as multiprocessing makes, would hold the input open after our death."""
    for shell in _sentinels:
        if shell.stdin:
            shell.stdin.close()


os.register_at_fork(after_in_child=_let_go)


class _Collector(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self.ended, self.drained = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.stderr += data
            if len(self.stderr) > 2 * KEPT_STDERR:
                # Whole lines only, since a secret that was cut in two would not be recognised.
                self.stderr = self.stderr[-KEPT_STDERR:].partition(b"\n")[2]
        elif len(self.stdout) <= MAX_OUTPUT:
            self.stdout += data
        else:
            self.ended.set()

    def process_exited(self) -> None:
        self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


async def run(argv: Sequence[str], stdin: bytes, folder: Path, env: Mapping[str, str], timeout: float) -> Raw:
    """`Raw.error` is "spawn", "timeout" or "output_limit", if anything."""
    with ExitStack() as stack:
        try:
            guard = stack.enter_context(sentinel())
            transport, child = await asyncio.get_running_loop().subprocess_exec(
                _Collector, *argv, cwd=folder, env={**os.environ, **env}, process_group=guard.pid
            )
        except OSError as error:
            return Raw(0, meta={"stderr": str(error)}, error="spawn")
        stack.callback(transport.close)
        own = transport.get_pid()  # some programs, such as `timeout`, move to a group of their own
        with suppress(BrokenPipeError):
            assert guard.stdin
            guard.stdin.write(b"%d\n" % own)
        pipe = transport.get_pipe_transport(0)
        assert isinstance(pipe, asyncio.WriteTransport)
        pipe.write(stdin)
        pipe.write_eof()
        in_time = await _within(timeout, child.ended)
        for group in own, guard.pid:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
        await _within(1, child.drained)  # a daemon that left the group may hold the pipes for ever
        flaw = "output_limit" if len(child.stdout) > MAX_OUTPUT else "" if in_time else "timeout"
        meta = {"stderr": child.stderr.decode(errors="replace")} if child.stderr else {}
        return Raw(transport.get_returncode() or 0, bytes(child.stdout), meta, flaw)


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
