"""The commands that read a large ledger, against the bare client on the same machine."""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import ONCEVAL, ROOT, measure, provider, write_eval


def rate_of_bare_client(folder: Path, url: str, calls: int) -> float:
    write_eval(folder, url, calls)
    argv = [sys.executable, str(ROOT / "benchmarks/baseline.py"), url, "data.jsonl", "64"]
    return calls / measure(argv, folder).seconds


def edit(folder: Path, **settings: object) -> None:
    path = folder / "eval.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def two_experiments(folder: Path, url: str, trials: int) -> str:
    """Runs a model that is right half of the time, then one that always is. Returns the first id."""
    write_eval(folder, url, trials)
    ids = []
    for model in ("half", "right"):
        edit(
            folder,
            targets=[{"model": f"openai/{model}", "base_url": url, "price": {"input": 1, "output": 2}}],
        )
        ids.append(json.loads(measure([ONCEVAL, "run", "eval.json", "--json", "-c", "64"], folder).output))
    return ids[0]["experiment"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="?", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    # In the checkout, since the temporary folder may be in memory, where a sync costs nothing.
    with provider() as url, tempfile.TemporaryDirectory(dir=ROOT, prefix=".bench") as name:
        folder = Path(name)
        bare = statistics.median(rate_of_bare_client(folder, url, 20_000) for _ in range(options.rounds))
        print(f"The bare client makes {bare:,.0f} calls a second.\n")
        first = two_experiments(folder, url, options.trials)
        print(
            "| Command | Time | Trials a second | Against the bare client | Memory |\n|---|---|---|---|---|"
        )

        def row(title: str, *words: str, before: Callable[[], object] = lambda: None) -> None:
            def once(memory: bool):
                before()
                return measure([ONCEVAL, *words], folder, memory)

            seconds = statistics.median(once(False).seconds for _ in range(options.rounds))
            rate, megabytes = options.trials / seconds, once(True).megabytes
            print(
                f"| {title} | {seconds:.2f} s | {rate:,.0f} | {rate / bare:.1f}x | {megabytes:.0f} MB |",
                flush=True,
            )

        row("`report`", "report", "eval.json")
        row("`compare`, two experiments", "compare", first, "eval.json")
        row("`export --format baseline`", "export", first, "--format", "baseline", "-o", "baseline.json")
        row("`compare`, with a baseline file", "compare", "baseline.json", "eval.json")
        row("`export`", "export", "eval.json")
        row("`doctor`", "doctor", "eval.json")
        edit(folder, gate={"min_pass_rate": 0.9, "baseline": "baseline.json"})
        measure([ONCEVAL, "run", "eval.json"], folder)
        row("`report`, with a baseline gate", "report", "eval.json")
        shutil.copytree(folder / ".onceval", folder / "graded-once")

        def change_grader() -> None:
            """From the same ledger each time, so that every round has all trials to grade."""
            shutil.rmtree(folder / ".onceval")
            shutil.copytree(folder / "graded-once", folder / ".onceval")
            edit(folder, gate=None, graders=[{"exact": "{{ expected }} "}])

        row("`regrade` with `exact`", "regrade", "eval.json", before=change_grader)


if __name__ == "__main__":
    main()
