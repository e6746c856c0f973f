"""Every process is killed in each phase of an attempt. A folder that the sandbox can read says when to go on."""

import psutil
import pytest
from harness import family, kill_all, model, wait_until

ASK = """python3 -Sc '
import json, os, sys, socket
body = json.dumps({"messages": [{"role": "user", "content": sys.argv[1]}]}).encode()
line = socket.create_connection(("127.0.0.1", int(os.environ["ANTHROPIC_BASE_URL"].rpartition(":")[2])))
head = b"POST /v1/chat/completions HTTP/1.0\\r\\nx-api-key: %b\\r\\ncontent-length: %d\\r\\n\\r\\n"
line.sendall(head % (os.environ["OPENAI_API_KEY"].encode(), len(body)) + body)
line.makefile().read()
'"""
WAIT = "[ -e /gate/open ] || sleep 76543"


@pytest.fixture
def phases(lab, project):
    (gate := project.folder / "gate").mkdir()
    project.eval(sandbox={"mounts": ["gate:/gate"]})

    def waiting(process):
        try:
            return any(member.cmdline() == ["sleep", "76543"] for member in family(process))
        except psutil.Error:  # one of them has just ended
            return False

    def kill_and_resume(ready=lambda: True, code=0):
        running = project.start("run")
        wait_until(lambda: waiting(running) and ready())
        kill_all(running)
        (gate / "open").touch()
        row = lab.run(code=code)["bug"]
        project("doctor")
        assert not list(project.folder.glob(".onceval/cache/rooms/*/*")) or code
        return row

    return kill_and_resume


def test_preparing(lab, phases):
    lab.eval([lab.row("bug", lab.fix, setup=WAIT)])
    row = phases()
    assert (row["result"], len(row["attempts"]), row["attempts"][0]["recoveries"]) == ("passed", 1, 0)


@pytest.mark.slow
def test_a_stop_while_preparing_starts_no_agent(lab, project):
    (gate := project.folder / "gate").mkdir()
    setup = ["sh", "-c", "until [ -e /gate/open ]; do sleep 0.05; done"]
    lab.eval([lab.row("bug", lab.fix, setup=setup)], sandbox={"mounts": ["gate:/gate"]})
    running = project.start("run")
    wait_until(lambda: list(project.folder.glob(".onceval/cache/rooms/*/*/tree/.git")))
    running.terminate()
    assert any("topping" in line for line in running.stderr)
    (gate / "open").touch()
    running.communicate()
    assert [(row["result"], row["attempts"]) for row in project.export()] == [("pending", [])]


def test_running(lab, project, phases):
    lab.eval({"bug": f"echo half $((1 + 1)) >&2; printf way; {WAIT}"})
    row = phases(lambda: "half 2" in project("show", "bug", code=None).stdout, code=3)
    assert (row["result"], len(row["attempts"])) == ("in_doubt", 1)
    attempt = project.json("show", "bug")["trials"][0]["attempts"][0]
    assert attempt["stderr"] == "half 2\n"
    assert "has no patch" in project("show", "bug", "--patch", code=2).stderr


def test_between_calls(lab, provider, phases):
    lab.eval({"bug": f"{ASK} one; {lab.fix}; {WAIT}; {ASK} two"}, model(provider))
    row = phases()
    assert (row["result"], row["cost_usd"], provider.bill().billed) == ("passed", 0.00024, 2)


@pytest.mark.parametrize("relayed", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_after_exit(lab, project, provider, relayed):
    """While its patch is being taken: a stand-in for git waits there."""
    slow = project.write(
        "bin/git",
        f"""\
        #!/bin/sh
        case "$*" in *diff-tree*) touch {project.folder}/taking; sleep 999;; esac
        PATH=${{PATH#*:}} exec git "$@"
        """,
    )
    slow.chmod(0o755)
    project.env["PATH"] = f"{slow.parent}:{project.env['PATH']}"
    lab.eval({"bug": f"{ASK} one; " * relayed + lab.fix}, model(provider) if relayed else {})
    running = project.start("run")
    wait_until((project.folder / "taking").exists)
    kill_all(running)
    slow.unlink()
    assert lab.results(code=0 if relayed else 3) == {"bug": "passed" if relayed else "in_doubt"}
    assert provider.bill().billed == relayed


def test_grading(lab, phases):
    lab.eval({"bug": f"{lab.fix}; ls /gate"}, tests={"run": f"{WAIT}; grep -q 'a + b' calc.py"})
    row = phases()
    assert (row["result"], len(row["attempts"]), row["output"]) == ("passed", 1, "")
