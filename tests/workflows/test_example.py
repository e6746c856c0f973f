"""The three-step example, killed before and after every commit, and again in recovery."""

import json
import random
import shutil
import subprocess
import sys
import urllib.request
from collections import Counter
from pathlib import Path

import pytest
from harness import model
from proof.effort import effort

EXAMPLE = Path(__file__).parents[2] / "examples/workflow"
pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="the agent's step needs bubblewrap")


@pytest.fixture
def deployments(project):
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".onceval"))
    with subprocess.Popen(
        [sys.executable, EXAMPLE / "service.py", "0"], stdout=subprocess.PIPE, text=True
    ) as service:
        url = service.stdout.readline().strip()
        project.env |= {"JOB_SERVICE": url, "XDG_STATE_HOME": str(project.folder / "state")}
        yield lambda: json.load(urllib.request.urlopen(url))["deployments"]
        service.kill()


def test_it_runs_and_its_boundary_conforms(project, deployments):
    assert project.counts("run") == {"passed": 2}
    assert len(deployments()) == 2
    assert "+Goodbye" in project("show", "farewell", "--patch").stdout
    assert project.json("check-boundary", "boundary.py")["ok"]


def test_an_agents_step_calls_its_model_through_the_relay(project, flows, provider):
    project.write(
        "agent.py",
        """
        import json, os, pathlib, urllib.request as http
        body = json.dumps({"messages": [{"role": "user", "content": input()}]}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        for _ in range(2):
            reply = json.load(http.urlopen(http.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)))
        pathlib.Path("sum").write_text(reply["choices"][0]["message"]["content"])
        """,
    )
    agent = {"id": "change", "agent": ["python3", "agent.py"], "sources": ["agent.py"]}
    settings = {
        "rows": ["2 + 3"],
        "graders": [{"exact": "5"}],
        "targets": [{"workflow": "flow.yaml", **model(provider, params={"max_tokens": 10})}],
    }
    flows.write(agent, {"id": "read", "command": ["cat", "sum"]}, **settings)
    assert project.json("run")["targets"][0]["cost"] == {"usd": 0.00024, "unavailable": 0}
    flows.write(agent | {"max_usd": 0.0006}, {"id": "read", "command": ["cat", "sum"]}, **settings)
    project("run")
    assert ("would pass its $0.0006" in project.export()[0]["detail"], provider.bill().billed) == (True, 3)


def dies(project, point, command):
    argv = [sys.executable, Path(__file__).with_name("dying.py"), str(point), command, "--sample", "greeting"]
    return subprocess.run(argv, cwd=project.folder, env=project.env, capture_output=True).returncode < 0


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_no_effect_happens_twice_and_no_evidence_is_lost(project, deployments):
    chance, answers, point = random.Random(0), Counter(), 0
    while True:
        point += 1
        for _ in range(effort(1, 3)):
            shutil.rmtree(project.folder / ".onceval", ignore_errors=True)
            before = len(deployments())
            # A dispatch's id follows from the trial, and the service remembers every one.
            project.write(
                "eval.yaml", (EXAMPLE / "eval.yaml").read_text().replace("release", f"release-{before}")
            )
            if not dies(project, point, "run"):
                print(f"{point - 1} points; {dict(answers)}")
                assert answers.keys() >= {
                    "terminal",
                    "proven not dispatched",
                    "safely resumable",
                    "ambiguous",
                }
                return
            stored = {
                step["step"]: step["output"]
                for row in project.export(code=None)
                for step in row.get("steps", ())
            }
            dies(project, chance.randint(1, 14), "run")
            for path in project.folder.glob(".onceval/boundary.db*") if chance.random() < 0.2 else ():
                path.unlink()
            while (run := project("run", "--sample", "greeting", code=None)).returncode:
                assert run.returncode == 3, run.stdout + run.stderr
                answers.update(
                    answer for answer in ("proven not dispatched", "ambiguous") if answer in run.stdout
                )
                assert len(deployments()) == before or "step deploy" not in run.stdout
                project(
                    "resolve", "eval.yaml", "greeting", "--not-run", "--reason", "the service has no such job"
                )
            (row,) = project.export()
            assert (row["result"], len(deployments()) - before) == ("passed", 1)
            assert all(
                step["output"] == stored[step["step"]] for step in row["steps"] if stored.get(step["step"])
            )
            answers.update(
                finding.replace("_", " ")
                for step in row["steps"]
                for a in step["attempts"]
                for finding in a["findings"]
            )
            assert project.json("doctor")["ok"]
