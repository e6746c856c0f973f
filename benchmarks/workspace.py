"""What an attempt's workspace and sandbox cost, against plain git and plain processes on the same machine."""

import argparse
import asyncio
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from onceval.workspace.repository import Bases, resolve
from onceval.workspace.sandbox import Job, SandboxOptions, create

PROGRAMS = 164
PROGRAM = b"from typing import List\nassert sum(range(1000)) == 499500\n"
Step = Callable[[], Awaitable[object]]


def git(folder: Path, *arguments: str) -> None:
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, *arguments], cwd=folder, check=True, capture_output=True)


def make_repository(folder: Path, count: int) -> None:
    """One commit, which is the best case for a clone."""
    chance = random.Random(0)
    words = [chance.randbytes(4).hex() for _ in range(2000)]
    for number in range(count):
        path = folder / f"package{number % 20}/part{number % 250}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(" ".join(chance.choices(words, k=5)) + "\n" for _ in range(100)))
    for step in "init", "add -A", "commit -m Base", "repack -ad":
        git(folder, *step.split())


def edit(tree: Path) -> None:
    (tree / "package0/part0/file0.py").write_text("changed\n")
    (tree / "new.py").write_text("new\n")


async def compare(name: str, ours: Step, theirs: Step, rounds: int, reset: Callable[[], None]) -> None:
    """In turns, so that a busy spell falls on both."""
    times: dict[Step, list[float]] = {ours: [], theirs: []}
    for _ in range(rounds):
        for step, taken in times.items():
            start = time.perf_counter()
            await step()
            taken.append(time.perf_counter() - start)
        reset()
    mine, other = map(statistics.median, times.values())
    print(f"{name}: {mine:.2f} s against {other:.2f} s, a ratio of {mine / other:.2f}")


async def workspaces(folder: Path, count: int, rounds: int) -> None:
    make_repository(folder / "source", count)
    start = time.perf_counter()
    origin = resolve(folder / "source", "HEAD")
    linted = time.perf_counter()
    base = await Bases(folder / "cache").get(origin)
    print(f"Once for {count:,} files: lint {linted - start:.2f} s, base {time.perf_counter() - linted:.2f} s")

    async def ours() -> None:
        async with base.workspace() as ws:
            edit(ws.tree)
            assert await ws.patch()

    async def theirs() -> None:
        git(folder, "clone", "--no-local", "source", "clone")
        edit(folder / "clone")
        git(folder / "clone", "add", "-A")
        git(folder / "clone", "diff", "--cached", "--binary")

    name = "Workspace, patch and clean-up, against clone, add and diff"
    await compare(name, ours, theirs, rounds, lambda: shutil.rmtree(folder / "clone"))


async def sandboxes(folder: Path, rounds: int) -> None:
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    async def ours() -> None:
        sandbox, turns = create(SandboxOptions(), folder), asyncio.Semaphore(4)
        await sandbox.preflight()

        async def one() -> None:
            async with turns:
                raw = await sandbox.run(Job(["python", "-"], stdin=PROGRAM, hidden=[folder]))
            assert not raw.status and not raw.error, raw

        await asyncio.gather(*(one() for _ in range(PROGRAMS)))

    async def theirs() -> None:
        for _ in range(PROGRAMS):
            subprocess.run([sys.executable, "-"], input=PROGRAM, check=True, capture_output=True)

    name = f"{PROGRAMS} Python programs sandboxed, four at once, against bare in turn"
    await compare(name, ours, theirs, rounds, lambda: None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="?", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(workspaces(Path(name), options.files, options.rounds))
        asyncio.run(sandboxes(Path(name), options.rounds))


if __name__ == "__main__":
    main()
