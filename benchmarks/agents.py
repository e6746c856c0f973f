"""HumanEval in the sandbox, against the same programs run bare, one process each.

    python benchmarks/agents.py [HumanEval.jsonl.gz]

onceval's time is that of a whole `onceval run`, with its start-up and its ledger.
"""

import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

DATA = Path(__file__).parents[2] / "shared/data/HumanEval.jsonl.gz"
ROUNDS = 3


def bare(rows: list[dict[str, str]], workers: int) -> float:
    def passes(program: str) -> bool:
        return not subprocess.run(
            [sys.executable, "-I", "-"], input=program.encode(), capture_output=True
        ).returncode

    programs = [
        f"{row['prompt']}{row[answer]}\n{row['test']}\ncheck({row['entry_point']})\n"
        for row in rows
        for answer in ("canonical_solution", "empty")
    ]
    start = time.perf_counter()
    with ThreadPoolExecutor(workers) as pool:
        assert list(pool.map(passes, programs)) == [True, False] * len(rows)
    return time.perf_counter() - start


def sandboxed(rows: list[dict[str, str]]) -> float:
    settings = {
        "dataset": {"rows": rows, "id": "task_id", "input": "prompt"},
        "targets": [{"recorded": "canonical_solution"}, {"recorded": "empty"}],
        "graders": ["code"],
    }
    programs = Path(sys.executable).parent
    env = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "eval.json").write_text(json.dumps(settings))
        start = time.perf_counter()
        done = subprocess.run(
            [programs / "onceval", "run", "--json"], cwd=folder, env=env, capture_output=True
        )
        seconds = time.perf_counter() - start
    counts = [(target["passed"], target["failed"]) for target in json.loads(done.stdout)["targets"]]
    assert counts == [(len(rows), 0), (0, len(rows))], counts
    return seconds


def main() -> None:
    with gzip.open(sys.argv[1] if len(sys.argv) > 1 else DATA) as file:
        rows = [json.loads(line) | {"empty": "\n"} for line in file]
    cores = os.cpu_count() or 1
    rounds = [(sandboxed(rows), bare(rows, 1), bare(rows, cores)) for _ in range(ROUNDS)]
    ours, serial, parallel = map(statistics.median, zip(*rounds, strict=True))
    print(f"{2 * len(rows)} programs, median of {ROUNDS} rounds: onceval {ours:.1f} s")
    print(f"bare, one at a time: {serial:.1f} s (ratio {ours / serial:.2f})")
    print(f"bare, {cores} at a time: {parallel:.1f} s (ratio {ours / parallel:.2f})")


if __name__ == "__main__":
    main()
