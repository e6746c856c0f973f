"""Each example runs from a copy, against the stand-in provider."""

import json
import re
import shutil
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(project, provider):
    def example(name, **variables):
        leftovers = shutil.ignore_patterns(".onceval", "__pycache__")
        shutil.copytree(EXAMPLES / name, project.folder, ignore=leftovers, dirs_exist_ok=True)
        project.env |= {"BASE_URL": provider.url, **variables}

    return example


def edit(project, name, old, new):
    text = (project.folder / name).read_text()
    assert old in text
    project.write(name, text.replace(old, new))


def test_first(project, example):
    example("first")
    assert project.counts("run") == {"passed": 11, "failed": 1}
    assert "no-show" in project("show", "--result", "failed").stdout
    edit(project, "router.py", '"parcel"', '"parcel", "sofa"')
    assert project.counts("run") == {"passed": 12}


def finds_the_reference(call):
    reference, answer = (
        re.search(rf"<{name}-\w+>\n(.*)", call.prompt)[1] for name in ("reference", "answer")
    )
    return json.dumps({"verdict": "pass" if reference in answer else "fail"})


def test_pr_gate(project, provider, example):
    example("pr-gate", JUDGE="openai/right")
    provider.script = finds_the_reference
    assert project.counts("run") == {"passed": 8, "failed": 1}
    project("export", "--format", "baseline", "--output", "baseline.json")
    edit(project, "eval.yaml", "allow_changed_graders: true", "")
    assert project.json("run")["gate"]["status"] == "passed" and provider.bill().billed == 9
    edit(project, "app.py", "was shipped on Monday", "is lost")
    assert project.json("run", code=3)["gate"]["status"] == "inconclusive"
    edit(project, "app.py", "best = max(", "best = min(")
    assert project.json("run", code=1)["gate"]["status"] == "failed"


def test_regrade(project, provider, example):
    example("regrade", MODEL="openai/right")
    assert project.counts("run") == {"passed": 1, "failed": 3}
    provider.refuse()
    edit(project, "eval.yaml", "- exact", "- number")
    assert project.counts("regrade") == {"passed": 4}
    shown = project("show", "eval.yaml", "rent").stdout
    assert "exact" in shown and "number" in shown and provider.bill().billed == 4


@pytest.fixture
def benchmark(project, example):
    """Writes a local dataset with the layout of one on the hub."""
    datasets = pytest.importorskip("datasets")

    def benchmark(config, **splits):
        models = {"MODEL_A": "openai/right", "MODEL_B": "openai/half", "MODEL_C": "openai/wrong"}
        offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(project.folder / "cache")}
        example("benchmarks", HUB="stand-in", REVISION="", **models, **offline)
        files = [{"split": split, "path": f"{config}/{split}.parquet"} for split in splits]
        configs = json.dumps([{"config_name": config, "data_files": files}])
        project.write("stand-in/README.md", f"---\nconfigs: {configs}\n---\n")
        for file, rows in zip(files, splits.values(), strict=True):
            datasets.Dataset.from_list(rows).to_parquet(project.folder / "stand-in" / file["path"])

    return benchmark


@pytest.mark.slow
def test_gsm8k(project, provider, benchmark):
    rows = [
        {"question": f"What is {n} + 1?", "answer": f"It is <<{n}+1={n + 1}>>.\n#### {n + 1}"}
        for n in range(10)
    ]
    benchmark("main", train=rows[:6], test=rows[6:])
    report = project.json("run", "gsm8k.yaml")
    assert [target["passed"] for target in report["targets"]] == [4, 4, 2, 2, 0, 0]
    assert report["targets"][1]["target"] == "openai/right/steps"
    assert [len(call.body["messages"]) for call in provider.log] == [11] * 24
    assert provider.log[0].body["messages"][1]["content"] == rows[0]["answer"]


@pytest.mark.slow
def test_mmlu(project, provider, benchmark):
    def rows(count, kind):
        return [
            {
                "question": f"{kind} {subject} {n}",
                "subject": subject,
                "choices": ["w", "x", "y", "z"],
                "answer": answer,
            }
            for subject, answer in [("world_history", 1), ("anatomy", 3)]
            for n in range(count)
        ]

    benchmark("all", dev=rows(5, "Example"), test=rows(2, "Question"))
    provider.script = lambda call: "Answer: B"
    project("run", "mmlu.yaml")
    targets = project.json("report", "mmlu.yaml", "--by", "subject")["targets"]
    assert [sorted(group["passed"] for group in target["groups"]) for target in targets] == [[0, 2]] * 6
    system, *turns = next(call for call in provider.log if "expert in anatomy" in str(call.body)).body[
        "messages"
    ]
    assert system["role"] == "system" and len(turns) == 11
    assert [turn["content"] for turn in turns[:2]] == [
        "Example anatomy 0\nA. w\nB. x\nC. y\nD. z\n",
        "Answer: D",
    ]
