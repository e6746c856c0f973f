"""A job's program, started by a shell that waits at a gate inside the sandbox.

The shell writes a byte when the sandbox is up, and another when it has found the program, which tells their
failures from the program's own. In between it reads the environment from its input, so that no key is ever
on a command line or on disk, and no program starts after the engine has died.
"""

import asyncio
import os
import shlex
import signal
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from pathlib import Path

from onceval.core.dispatch import Raw
from onceval.workspace.process import Child, running, within
from onceval.workspace.sandbox.job import RELAY, Job
from onceval.workspace.sandbox.options import VARIABLE

START_LIMIT = 120.0
GATE = ["/bin/sh", "-c", "printf +; _nl='\n'; IFS= read -r _line && eval \"$_line\"", "sandbox"]
_FIND = """case $1 in */*) [ -f "$1" ] && [ -x "$1" ];; *) command -v "$1" >/dev/null;; esac"""
_MISSING = """{ echo "the program '$1' was not found in the sandbox, or is not executable" >&2; exit 127; }"""
_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGHUP)


class NotStarted(Exception):
    """The sandbox failed before the program ran."""


class Program(Child):
    def __init__(self, job: Job, limit: int) -> None:
        super().__init__()
        self._job, self._room_left = job, limit
        self._signs = 0
        self._answered = asyncio.Event()
        self._failure: BaseException | None = None

    @asynccontextmanager
    async def waiting(
        self,
        argv: Sequence[str],
        folder: Path | None = None,
        env: Mapping[str, str] | None = None,
        fds: Sequence[int] = (),
    ) -> AsyncIterator[None]:
        """Starts a command that leads to the gate, and waits until the shell is there."""
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(running(self, argv, folder, env, fds))
            except OSError as error:
                raise NotStarted(str(error)) from None
            await within(START_LIMIT, self._answered)
            if not self._signs:
                raise NotStarted(self.stderr.decode(errors="replace").strip() or "it did not answer")
            yield

    async def run(self, env: Mapping[str, str], listener: socket.socket | None, prelude: str = "") -> None:
        """Opens the gate, and waits for the program's end or its first limit."""
        argv, serving = self._job.argv, None
        if listener and self._job.serve:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            argv = [word.replace(RELAY, url) for word in argv]
            env = {name: value.replace(RELAY, url) for name, value in env.items()}
            serving = asyncio.ensure_future(self._job.serve(listener))
            serving.add_done_callback(lambda task: self._fail(None if task.cancelled() else task.exception()))
        with listener or nullcontext():
            try:
                self.feed(_line(argv, env, prelude) + self._job.stdin)
                await self.wait(self._job.timeout)
                if self.error:
                    self._kill()
            finally:
                if serving:
                    serving.cancel()
                    await asyncio.wait([serving])

    def _kill(self) -> None:
        """At once, since the server may take its time to stop."""
        if self.transport.get_returncode() is None:
            with suppress(ProcessLookupError):
                os.kill(self.transport.get_pid(), signal.SIGKILL)

    def raw(self) -> Raw:
        if self._failure:
            raise self._failure
        raw = super().raw()
        if not raw.error and self._signs < 2 and raw.status == 127:
            raw.error = "spawn"
        elif not raw.error and raw.status in _FROM_OUTSIDE:
            raw.error = "killed"
        elif not raw.error and self._signs < 2:
            raw.error = "sandbox"
        raw.status = 128 - raw.status if raw.status < 0 else raw.status
        return raw

    def _fail(self, failure: BaseException | None) -> None:
        """A fault in a callback is ours, so it is raised and not blamed on the program."""
        if failure:
            self._failure = self._failure or failure
            self.stop("killed")

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1 and self._signs < 2:
            signs = min(len(data), 2 - self._signs)
            self._signs, data = self._signs + signs, data[signs:]
            self._answered.set()
        if len(data) > self._room_left:
            data = data[: self._room_left]
            self.stop("output_limit")
        self._room_left -= len(data)
        self.received(fd, data)
        if data and self._job.on_output and not self._failure:
            try:
                self._job.on_output("stdout" if fd == 1 else "stderr", data)
            except Exception as failure:
                self._fail(failure)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._answered.set()


def _line(argv: Sequence[str], env: Mapping[str, str], prelude: str) -> bytes:
    if not argv or "\0" in "".join([*argv, *env.values()]) or not all(map(VARIABLE.fullmatch, env)):
        raise NotStarted("a command needs a program, plain names for its variables, and no NUL character")
    exports = "".join(f"export {name}={_quoted(value)}; " for name, value in env.items())
    words = " ".join(map(_quoted, argv))
    return os.fsencode(f'{prelude}{exports}set -- {words}; {_FIND} || {_MISSING}; printf +; exec "$@"\n')


def _quoted(word: str) -> str:
    return shlex.quote(word).replace("\n", "'\"$_nl\"'")
