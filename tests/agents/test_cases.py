"""Task cards, Harbor tasks and SWE-bench instances; their lint; and `check`."""

import json
import shutil
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/agent"


def harbor(project, name, toml="", image="debian"):
    project.write(f"tasks/{name}/instruction.md", "echo hello >greeting.txt\n")
    project.write(f"tasks/{name}/task.toml", f'schema_version = "1.4"\n{toml}')
    project.write(
        f"tasks/{name}/environment/Dockerfile", f"FROM {image}\nWORKDIR /app\nRUN echo hi >greeting.txt\n"
    )
    project.write(f"tasks/{name}/solution/solve.sh", "#!/bin/bash\necho hello >/app/greeting.txt\n")
    project.write(f"tasks/{name}/tests/wanted.txt", "hello\n")
    script = "[[ $(cat /app/greeting.txt) = $(cat /tests/wanted.txt) ]]; echo $((1 - $?)) >/logs/verifier/reward.txt"
    project.write(f"tasks/{name}/tests/test.sh", f"#!/bin/bash\n{script}\n")


def test_the_example(lab, project):
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".onceval"))
    assert lab.results() == {"median": "failed", "mean": "passed"}
    before = project.snapshot()
    assert "Sound: 2 of 2 cases" in project("check").stdout and project.snapshot() == before


def test_check_finds_unsound_cases(lab, project):
    fixed = lab.commit({"calc.py": "def add(a, b):\n    return a + b\n"})
    lab.eval(
        [
            lab.row("sound", "x", solution={"commit": fixed}),
            lab.row("easy", "x", commit=fixed, solution={"run": "true"}),
            lab.row("wrong", "x", solution="not\na patch\n"),
            lab.row("bare", "x"),
        ],
        graders=[
            {"tests": "grep -q 'a + b' calc.py"},
            {"judge": {"model": "openai/right", "rubric": "Good?"}},
        ],
    )
    cases = project.json("check", code=1)["cases"]
    assert [(case["solution"], case["nothing"], case["sound"]) for case in cases] == [
        ("passed", "failed", True),
        ("passed", "passed", False),
        ("error", "failed", False),
        ("missing", "failed", False),
    ]
    assert not project.ledger.exists()


def test_plan_lints_all_cases_at_once(lab, project):
    cards = {
        "a": "repo: ../repo\ncomit: main",
        "b": "repo: ../repo\ncommit: nowhere",
        "c": "repo: ../repo\ncommit: main\ntests: {files: gone, run: make}",
        "d": "repo: ../repo\nsetup: [",
        "e": "repo: ../repo\ncommit: main\nsolution: {file: ../solve.sh}",
    }
    for name, front in cards.items():
        project.write(f"tasks/{name}.md", f"---\n{front}\n---\nFix it.\n")
    project.write("tasks/f.md", "Fix it.\n")
    project.write("solve.sh", "")
    harbor(project, "g", '[environment]\ngpus = 1\n[[steps]]\nname = "one"\n')
    lab.eval([], dataset="tasks")
    said = project("plan", code=2).stderr.splitlines()
    for where, what in {
        "a.md:3": "Did you mean 'commit'",
        "b.md:1": "has no commit 'nowhere'",
        "c.md:1": "'tasks/gone' were not found",
        "d.md:": "",
        "e.md:1": "the agent would see solve.sh",
        "f.md:1": "two lines of ---",
        "g/task.toml:3": "`environment.gpus` is not supported",
        "g/task.toml:4": "`steps` is not supported",
    }.items():
        assert sum(line.startswith(f"tasks/{where}") and what in line for line in said) == 1, (where, said)


def test_swebench_instances(lab, project):
    fixed = lab.commit({"calc.py": "def add(a, b):\n    return a + b\n"})
    tested = lab.commit({"tests/test_calc.py": "import calc\ndef test_add(): assert calc.add(1, 1) == 2\n"})
    instance = {
        "instance_id": "acme__calc-1",
        "repo": "acme/calc",
        "base_commit": lab.base,
        "problem_statement": lab.fix,
        "patch": lab.git("diff", lab.base, fixed),
        "test_patch": lab.git("diff", fixed, tested),
        "FAIL_TO_PASS": json.dumps(["tests/test_calc.py::test_add"]),
        "PASS_TO_PASS": [],
    }
    lab.git("clone", "-q", "--bare", ".", project.folder / "clones/acme/calc.git")
    lab.eval([instance], graders=["tests"], dataset={"path": "data.jsonl", "repos": "clones"})
    assert lab.results() == {"acme__calc-1": "passed"}
    project("export", "--format", "swebench", "-o", "predictions.json")
    assert json.loads((project.folder / "predictions.json").read_text())[0]["instance_id"] == "acme__calc-1"
    project.eval(dataset={"path": "data.jsonl", "repos": f"file://{project.folder}/clones"})
    assert project.json("plan")["reused"] == 1


@pytest.mark.slow
def test_a_harbor_task_in_a_container(lab, project, podman):
    image, sandbox = podman
    harbor(project, "greet", "[agent]\ntimeout_sec = 120\n[verifier]\ntimeout_sec = 60\n", image)
    lab.eval([], dataset="tasks", graders=["tests"], sandbox=sandbox)
    assert project.json("check")["ok"]
    assert lab.results() == {"greet": "passed"} and b"-hi\n+hello\n" in lab.patch("greet")
