"""`number` against the labels that were published with GSM8K's model solutions."""

import gzip
import json
from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[2] / "shared/data/gsm8k.jsonl.gz"
PASSED = {"6b_finetuning": 286, "175b_verification": 742}


@pytest.mark.skipif(not DATA.exists(), reason="needs ../shared/data/gsm8k.jsonl.gz beside the repository")
def test_every_row_agrees_with_its_label(project):
    project.eval(
        dataset={"path": str(DATA), "input": "question", "expected": "ground_truth"},
        targets=[{"recorded": f"{name}.solution", "label": name} for name in PASSED],
        graders=["number"],
    )
    targets = project.json("run")["targets"]
    assert [(t["target"], t["passed"], t["planned"]) for t in targets] == [
        (*item, 1319) for item in PASSED.items()
    ]
    with gzip.open(DATA) as file:
        rows = [json.loads(line) for line in file]
    labels = {(name, row["question"]): row[name]["is_correct"] for row in rows for name in PASSED}
    assert {(row["target"], row["input"]): row["result"] == "passed" for row in project.export()} == labels
