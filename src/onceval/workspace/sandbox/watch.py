"""Holds a sandbox's processes, taken together, to their limits.

Control groups need rights that most users lack, a limit on address space stops Node and Java from starting,
and the kernel's process limit does not bind root. So the sandbox's own /proc is read many times a second.
"""

import asyncio
import os
import re
import signal
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from onceval.workspace.sandbox.program import NotStarted

INTERVAL = 0.05
_STATUS = re.compile(rb"^(RssAnon|RssShmem|VmSwap|Threads):\s+(\d+)", re.MULTILINE)
_SHARES = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)", re.MULTILINE)


@asynccontextmanager
async def watching(
    init: int, memory: int, processes: int, stop: Callable[[str], None]
) -> AsyncIterator[None]:
    """`init` is the sandbox's first process. On the way out it is killed, which ends all the others."""
    loop, over = asyncio.get_running_loop(), threading.Event()
    born, proc = _birth(init), f"/proc/{init}/root/proc"

    def kill() -> None:
        if born and _birth(init) == born:
            with suppress(ProcessLookupError):
                os.kill(init, signal.SIGKILL)

    def watch() -> None:
        while not over.wait(INTERVAL):
            if passed := _passed(proc, memory, processes):
                with suppress(RuntimeError):  # the loop may have ended meanwhile
                    loop.call_soon_threadsafe(stop, passed)
                kill()  # from here, since the loop may be busy
                return

    threading.Thread(target=watch, name="limits", daemon=True).start()
    try:
        if not born or not os.path.exists(f"{proc}/1"):
            raise NotStarted("its processes cannot be seen from outside, so no limit would hold")
        yield
    finally:
        over.set()
        kill()
        with suppress(TimeoutError):
            async with asyncio.timeout(30):  # a process that waits for a dead disk cannot be killed
                while born and _birth(init) == born:  # the kernel lets it end only after the others
                    await asyncio.sleep(0.001)


def _birth(pid: int) -> bytes | None:
    """Tells a live process from a later one with the same number."""
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return fields[19] if fields and fields[0] not in b"ZX" else None


def _passed(proc: str, memory: int, processes: int) -> str:
    try:
        pids = [name for name in os.listdir(proc) if name.isdigit() and name != "1"]
    except OSError:
        return ""
    if len(pids) > processes:
        return "process_limit"
    threads, resident = 0, {}
    for pid in pids:
        status = {name: int(value) for name, value in _STATUS.findall(_read(f"{proc}/{pid}/status"))}
        threads += status.pop(b"Threads", 0)
        resident[pid] = sum(status.values()) << 10
    if threads > processes:
        return "process_limit"
    if sum(resident.values()) > memory:
        # Forked processes share pages. Counting those once is slow, so it is done only now.
        for pid in pids:
            if shares := _SHARES.findall(_read(f"{proc}/{pid}/smaps_rollup")):
                resident[pid] = sum(map(int, shares)) << 10
            elif b"RssAnon" not in _read(f"{proc}/{pid}/status"):
                resident[pid] = 0
    return "memory_limit" if sum(resident.values()) > memory else ""


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read(1 << 14)
    return b""
