"""Times a whole command, and watches the memory of all its processes."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).resolve().parents[1]
ONCEVAL = str(Path(sys.executable).with_name("onceval"))


class Measure(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def measure(argv: list[str], folder: Path, memory: bool = False) -> Measure:
    """Watching memory takes time from the command, so it is done in runs of its own."""
    with (folder / "stdout").open("w+") as stdout:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(argv, cwd=folder, stdout=stdout, stderr=subprocess.DEVNULL)
        while memory and process.poll() is None:
            with suppress(psutil.Error):
                front = psutil.Process(process.pid)
                peak = max(peak, sum(p.memory_info().rss for p in [front, *front.children(recursive=True)]))
            time.sleep(0.02)
        code = process.wait()
        seconds = time.perf_counter() - start
        if code:
            raise SystemExit(f"{argv} exited with {code}")
        stdout.seek(0)
        return Measure(seconds, peak / 1e6, stdout.read(1 << 20))


@contextmanager
def provider(*options: str) -> Iterator[str]:
    with subprocess.Popen(
        [sys.executable, ROOT / "tests/provider.py", *options], stdout=subprocess.PIPE
    ) as server:
        try:
            yield server.stdout.readline().decode().strip()
        finally:
            server.kill()


def write_eval(folder: Path, url: str, trials: int, **settings: object) -> None:
    with (folder / "data.jsonl").open("w") as file:
        for n in range(trials):
            print(
                json.dumps({"id": n, "input": f"What is {n} + {n % 97}?", "expected": str(n + n % 97)}),
                file=file,
            )
    target = {"model": "openai/right", "base_url": url, "price": {"input": 1, "output": 2}}
    evaluation = {"name": "bench", "dataset": "data.jsonl", "targets": [target], "graders": ["exact"]}
    (folder / "eval.json").write_text(json.dumps(evaluation | settings))
