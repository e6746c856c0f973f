"""onceval's own cost for a workflow's step, under the default boundary, against running the command bare."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from measure import ONCEVAL, ROOT, measure

STEPS = 100
JOBS = {"does nothing": ["true"], "changes the workspace": ["sh", "-c", "echo more >> notes.txt"]}


def run(folder: Path, command: list[str], steps: int) -> float:
    flow = {"steps": [{"id": f"s{n}", "command": command} for n in range(steps)]}
    evaluation = {
        "dataset": [{"input": "go"}],
        "targets": [{"workflow": "flow.json"}],
        "graders": [{"regex": "^$"}],
    }
    (folder / "flow.json").write_text(json.dumps(flow))
    (folder / "eval.json").write_text(json.dumps(evaluation))
    shutil.rmtree(folder / ".onceval", ignore_errors=True)
    return measure([ONCEVAL, "run", "eval.json"], folder).seconds


def bare(folder: Path, command: list[str]) -> float:
    start = time.perf_counter()
    for _ in range(STEPS):
        subprocess.run(command, cwd=folder, check=True)
    return time.perf_counter() - start


def main() -> None:
    print("| A step that | Bare | In a workflow | Added |\n|---|---|---|---|")
    # In the checkout, where a sync is real; git must not see it, or the workflow would have to be committed.
    os.environ["GIT_CEILING_DIRECTORIES"] = str(ROOT)
    with tempfile.TemporaryDirectory(dir=ROOT, prefix=".bench") as name:
        for title, command in JOBS.items():
            folder = Path(name)
            ours = statistics.median(
                run(folder, command, STEPS + 1) - run(folder, command, 1) for _ in range(3)
            )
            floor = bare(folder, command)
            each = [f"{1000 * seconds / STEPS:.1f} ms" for seconds in (floor, ours, ours - floor)]
            print(f"| {title} | {' | '.join(each)} |")


if __name__ == "__main__":
    main()
