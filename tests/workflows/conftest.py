import json
import sys

import pytest
from harness import kill_all, wait_until

STEP = """
    import os, pathlib, sys, time
    name, project, given = sys.argv[1], pathlib.Path(os.environ["ONCEVAL_PROJECT"]), sys.stdin.read()
    with open(project / "effects", "a") as effects:
        print(name, given.split()[0], file=effects)
    pathlib.Path(name).write_text("made")
    while os.environ.get("STALL") == f"{name} {given.split()[0]}":
        (project / "stalled").touch()
        time.sleep(0.05)
    print(given, name, "+".join(sorted(path.name for path in pathlib.Path().glob("[a-z]"))))
"""


class Flows:
    def __init__(self, project):
        self.project = project
        project.env["XDG_STATE_HOME"] = str(project.folder / "state")
        project.write("step.py", STEP)

    @staticmethod
    def step(id, **policy):
        return {"id": id, "command": [sys.executable, "-S", "step.py", id], **policy}

    def write(self, *steps, rows=("x",), flow=None, **settings):
        self.project.write("flow.yaml", json.dumps({"steps": steps, **(flow or {})}, indent=1))
        settings = {"targets": [{"workflow": "flow.yaml"}], "graders": [{"regex": "."}]} | settings
        self.project.eval([{"id": row, "input": row} for row in rows], **settings)

    @property
    def effects(self):
        path = self.project.folder / "effects"
        return path.read_text().splitlines() if path.exists() else []

    def killed_in(self, effect, *arguments):
        project = self.project
        project.env["STALL"] = effect
        run = project.start("run", *arguments)
        wait_until(lambda: (project.folder / "stalled").exists() or run.poll() is not None)
        assert run.poll() is None, run.communicate()
        kill_all(run)
        (project.folder / "stalled").unlink()
        del project.env["STALL"]


@pytest.fixture
def flows(project):
    return Flows(project)
