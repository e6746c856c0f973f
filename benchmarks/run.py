"""`onceval run` against the bare client, in turns, on a provider that answers at once."""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from measure import ONCEVAL, ROOT, Measure, measure, provider, write_eval


def compare(folder: Path, url: str, trials: int, concurrency: int, rounds: int) -> str:
    def bare() -> Measure:
        result = measure(
            [sys.executable, str(ROOT / "benchmarks/baseline.py"), url, "data.jsonl", str(concurrency)],
            folder,
        )
        assert int(result.output) == trials
        return result

    def onceval(memory: bool = False) -> Measure:
        shutil.rmtree(folder / ".onceval", ignore_errors=True)
        result = measure([ONCEVAL, "run", "eval.json", "--json", "-c", str(concurrency)], folder, memory)
        assert json.loads(result.output)["counts"]["passed"] == trials
        return result

    write_eval(folder, url, trials)
    megabytes = onceval(memory=True).megabytes
    floor, ours = map(
        statistics.median, zip(*((bare().seconds, onceval().seconds) for _ in range(rounds)), strict=True)
    )
    size = (folder / ".onceval/ledger.db").stat().st_size
    return f"| {trials:,} | {floor:.2f} s | {ours:.2f} s | {ours / floor:.2f}x | {megabytes:.0f} MB | {size / trials:,.0f} B |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", type=int, default=[10, 2_000, 20_000])
    parser.add_argument("--concurrency", type=int, default=64)
    parser.add_argument("--latency", default="0")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("| Trials | Bare client | onceval | Ratio | Memory | Ledger per trial |\n|---|---|---|---|---|---|")
    # In the checkout, since the temporary folder may be in memory, where a sync costs nothing.
    with (
        provider("--latency", options.latency) as url,
        tempfile.TemporaryDirectory(dir=ROOT, prefix=".bench") as folder,
    ):
        for trials in options.trials:
            print(compare(Path(folder), url, trials, options.concurrency, options.rounds), flush=True)


if __name__ == "__main__":
    main()
