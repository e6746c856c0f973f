"""A user's own boundary."""

import hashlib

import pytest

BOUNDARY = """
    import os, pathlib, time
    MINE = {"provider": "", "model": "", "version": os.environ.get("VERSION", "1")}
    def log(operation):
        with open("effects", "a") as effects:
            print(operation, file=effects)
    def result(invocation):
        made = {"dispatch_id": invocation["dispatch_id"], "status": "success", "output": "done", "files": {"f": "made"}}
        return made | MINE | eval(os.environ.get("RESULT", "{}"))
    def probe():
        return {"protocol": 1, "kinds": ["command"]}
    def preflight(invocation):
        return {"ok": not os.environ.get("NO_KEY"), "reason": "there is no key", **MINE}
    def dispatch(invocation):
        log("dispatch")
        print("noise")
        while os.environ.get("STALL"):
            pathlib.Path("stalled").touch()
            time.sleep(0.05)
        return result(invocation)
    def reconcile(invocation):
        log("reconcile")
        findings = os.environ.get("FINDING", "ambiguous").split()
        asked = pathlib.Path("effects").read_text().count("reconcile")
        return {"finding": findings[min(asked, len(findings)) - 1], "result": result(invocation)}
    def resume(invocation):
        log("resume")
        return result(invocation)
"""


@pytest.fixture
def pinned(project, flows):
    def write(**policy):
        digest = hashlib.sha256(project.write("boundary.py", BOUNDARY).read_bytes()).hexdigest()
        steps = (
            {"id": "a", "command": ["job"], "version": "1", **policy},
            {"id": "b", "command": ["cat", "f"], "boundary": "default"},
        )
        flows.write(
            *steps, flow={"boundary": {"path": "boundary.py", "sha256": digest}}, graders=[{"exact": "made"}]
        )

    write()
    return write


@pytest.mark.parametrize(
    ("recovery", "env", "code", "then"),
    [
        ("manual", {"FINDING": "terminal"}, 0, []),
        ("manual", {"FINDING": "running running terminal"}, 0, []),
        ("retry_safe", {"FINDING": "terminal", "RESULT": "{'version': '2'}"}, 3, []),
        ("retry_safe", {"FINDING": "terminal", "RESULT": "{'dispatch_id': 'another'}"}, 3, []),
        ("retry_safe", {"FINDING": "proven_not_dispatched"}, 0, ["resume"]),
        ("retry_safe", {"FINDING": "safely_resumable"}, 0, ["resume"]),
        ("manual", {"FINDING": "proven_not_dispatched"}, 3, []),
        ("retry_safe", {"FINDING": "ambiguous"}, 3, []),
        ("retry_safe", {"FINDING": "nonsense"}, 3, []),
    ],
)
def test_each_answer_to_reconcile(project, flows, pinned, recovery, env, code, then):
    pinned(recovery=recovery)
    flows.killed_in("yes")
    project.env |= env
    assert project.counts("run", code=code) == {"in_doubt" if code else "passed": 1}
    assert [operation for operation in flows.effects if operation != "reconcile"] == ["dispatch", *then]


@pytest.mark.parametrize(
    ("env", "words"), [({"NO_KEY": "1"}, "there is no key"), ({"VERSION": "2"}, "version '2' for '1'")]
)
def test_preflight_fails_before_any_intent(project, flows, pinned, env, words):
    project.env |= env
    assert words in project("run", code=2).stderr
    assert (flows.effects, project.json("list")) == ([], [])


def test_a_result_for_another_model_is_kept_but_not_believed(project, pinned):
    project.env["RESULT"] = "{'model': 'other'}"
    assert "model 'other'" in project("run", code=3).stdout
    assert '\\"other\\"' in project("show", "x", "--json").stdout


def test_an_edited_boundary_is_refused(project, flows, pinned):
    project.write("boundary.py", BOUNDARY + "    # edited\n")
    assert "boundary.py has drifted" in project("run", code=2).stderr
    assert flows.effects == []


def test_the_check_catches_a_boundary_that_takes_a_lost_journal_for_proof(project, pinned):
    project.env |= {"FINDING": "proven_not_dispatched", "VERSION": ""}
    broken = [
        rule["rule"]
        for rule in project.json("check-boundary", "boundary.py", code=1)["rules"]
        if not rule["holds"]
    ]
    assert "a lost journal proves nothing" in broken[0]
