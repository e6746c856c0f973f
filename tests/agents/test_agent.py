"""The agent target, as a user meets it."""

import json
import shutil

import psutil
import pytest
from harness import model

KEY = "sk-test-4f9a81c2d7e6b5a3"


def test_an_attempt_from_plan_to_export(lab, project):
    odd = r"printf '\211PNG\0\377' >a.png; printf 'caf\351\n' >latin.txt; printf 'a\r\nb\r\n' >dos.txt"
    look = f"git log --oneline | wc -l; ls; ls {project.folder}/hidden {lab.repo} {project.ledger} 2>/dev/null; :"
    lab.commit({"later.txt": "the future"})
    lab.eval({"odd": f"{lab.fix}; {odd}", "look": look, "forge": "echo 'def test_add(): pass' >test_calc.py"})
    assert project.json("plan")["to_run"] == 3 and not project.ledger.parent.exists()
    rows = lab.run()
    assert [row["result"] for row in rows.values()] == ["passed", "failed", "failed"]
    assert rows["look"]["output"].split() == ["1", "calc.py"] and rows["look"]["patch"]["bytes"] == 0
    assert rows["odd"]["patch"]["files"] == 4 and rows["odd"]["cost_usd"] is None

    expected = {"a.png": b"\x89PNG\0\xff", "latin.txt": b"caf\xe9\n", "dos.txt": b"a\r\nb\r\n"}
    lab.git("apply", stdin=(patch := lab.patch("odd")))
    project("workspace", "odd", "-o", "look")
    for folder in lab.repo, project.folder / "look":
        assert {name: (folder / name).read_bytes() for name in expected} == expected
    assert "M calc.py" in lab.git("status", "--short", folder=project.folder / "look")
    assert "not empty" in project("workspace", "odd", "-o", "look", code=2).stderr
    assert project.export("--format", "swebench")[0] == {
        "instance_id": "odd",
        "model_name_or_path": "sh agent.sh",
        "model_patch": patch.decode(),
    }
    project("doctor")


def test_how_an_attempt_ends(lab, project):
    endings = {"exit": "exit 3", "slow": "sleep 987654 & sleep 99", "again": "exit 75", "shot": "kill -9 $$"}
    rows = [lab.row(name, f"{lab.fix}; {ending}") for name, ending in endings.items()]
    rows[1]["timeout"] = 2
    lab.eval([*rows, lab.row("setup", ":", setup="echo no compiler >&2; exit 1")])
    rows = lab.run(code=3)
    assert {name: (row["result"], len(row["attempts"])) for name, row in rows.items()} == {
        **dict.fromkeys(("exit", "slow"), ("failed", 1)),
        **dict.fromkeys(("again", "shot"), ("in_doubt", 1)),
        "setup": ("blocked", 1),
    }
    assert [rows[name]["code"] for name in ("exit", "slow")] == ["nonzero_exit", "timeout"]
    assert "no compiler" in rows["setup"]["attempts"][0]["detail"] and not rows["setup"]["cost_usd"]
    assert all(b"+    return a + b" in lab.patch(name) for name in ("exit", "slow", "again"))
    assert not any(p.info["cmdline"] == ["sleep", "987654"] for p in psutil.process_iter(["cmdline"]))


@pytest.mark.slow
def test_agents_that_work_and_then_fail_alike_are_not_run_again(lab):
    lab.eval({f"case{n}": f"{lab.fix}; exit 1 # {n}" for n in range(11)})
    assert set(lab.results().values()) == {"failed"}


def test_what_is_a_new_trial(lab, project):
    rows = [lab.row("bug", lab.fix, commit="main")]
    lab.eval(rows)
    assert lab.results() == {"bug": "passed"}
    lab.commit({"calc.py": "moved on\n"})
    assert project.json("plan")["to_run"] == 1
    assert lab.results("regrade") == {"bug": "passed"}  # on the base that the agent was given

    shutil.move(lab.repo, project.folder / "elsewhere")
    shutil.rmtree(project.folder / ".onceval/cache")
    project.write("hidden/test_calc.py", "def test_add():\n    assert False\n")
    project.eval([lab.row("bug", lab.fix, repo="elsewhere")])
    row = lab.run()["bug"]
    assert (row["result"], len(row["attempts"])) == ("failed", 1) and project.json("plan")["to_run"] == 0
    project.write("agent.sh", "true\n")
    assert "agent.sh" in project("plan").stdout


def test_the_evals_own_files_are_taken_out_of_the_base(lab, project):
    lab.eval([{"id": "look", "repo": ".", "commit": "main", "input": "ls"}], agent={"sources": ["agent.sh"]})
    shutil.rmtree(lab.repo)
    lab.repo = project.folder
    lab.commit({"calc.py": ""})
    assert lab.run()["look"]["output"].split() == ["agent.sh", "calc.py"]


def test_secrets_are_masked_and_the_patch_still_applies(lab, project):
    lab.base = lab.commit({".env": f"KEY={KEY}\n", "old.bin": b"\0" + KEY.encode()})
    project.env["MY_API_KEY"] = KEY
    leaks = r'echo $MY_API_KEY >a.txt; printf "\0$MY_API_KEY" >a.bin; echo MORE=1 >>.env; rm old.bin'
    halves = f"printf {KEY[:9]}; sleep 0.6; echo {KEY[9:]}"
    lab.eval({"leak": f"{lab.fix}; {leaks}", "print": f"{halves}; exit 75"}, {"env": ["MY_API_KEY"]})
    assert lab.results(code=3) == {"leak": "passed", "print": "in_doubt"}
    assert project.json("show", "print")["trials"][0]["attempts"][0]["stdout"] == "[secret]\n"
    project("workspace", "leak", "-o", "look")
    found = [(project.folder / "look" / name).read_bytes() for name in ("a.txt", "a.bin", ".env")]
    assert found == [b"[secret]\n", b"\0[secret]", b"KEY=[secret]\nMORE=1\n"]
    assert KEY not in project("show", "leak", "--json").stdout
    assert lab.patch("leak").partition(b"old.bin")[2].count(b"literal") == 1  # none that leads back


def test_through_the_relay(lab, project, provider):
    project.env["OPENAI_API_KEY"] = provider.key = KEY
    project.write(
        "bot/tools.py", "def fix():\n    open('calc.py', 'w').write('def add(a, b): return a + b')\n"
    )
    project.write(
        "bot/main.py",
        """
        import json, os, sys, tools, urllib.request as web
        body = {"model": os.environ["ONCEVAL_MODEL"], "messages": [{"role": "user", "content": sys.stdin.read()}]}
        url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
        reply = json.load(web.urlopen(web.Request(url, json.dumps(body).encode(), {"x-api-key": key})))
        print(reply["choices"][0]["message"]["content"], key[:7])
        tools.fix()
        """,
    )
    lab.eval(
        {"bug": "2 + 3"},
        {"agent": [shutil.which("python3", path=project.env["PATH"]), "bot/main.py"], **model(provider)},
    )
    project.env["PATH"] = "/usr/bin:/bin"  # a program that is named by its path need not be on it
    row = lab.run()["bug"]
    assert (row["result"], row["output"], row["cost_usd"]) == ("passed", "5 onceval", 0.00012)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"agent": ["no-such-agent"]}, "was not found in the sandbox"),
        ({"agent": ["sh", "agnet.sh"]}, "the script 'agnet.sh' was not found"),
        ({"agent": "gemini-cli", "model": "openai/right"}, "cannot call this model through the relay"),
        ({"agent": "claude-code"}, "Set ANTHROPIC_API_KEY"),
    ],
)
def test_refused_before_anything_runs(lab, project, agent, message):
    lab.eval({"bug": ":"}, agent)
    assert message in project("run", code=2).stderr


def test_a_missing_sandbox_fails_in_preflight(lab, project, provider):
    lab.eval({"bug": lab.fix}, sandbox="none")
    assert lab.results() == {"bug": "passed"}
    project.env["PATH"] = str(project.folder)
    project.eval(
        [{"input": "1 + 1", "test": "pass"}], targets=[model(provider)], graders=["code"], sandbox=None
    )
    assert "bubblewrap was not found" in project("run", code=2).stderr and not provider.log


@pytest.mark.slow
def test_a_preset_against_a_stand_in(lab, project, tmp_path_factory):
    result = {"type": "result", "result": "Done.", "session_id": "abc", "total_cost_usd": 0.25}
    script = f"""#!/bin/sh
[ "$1" = --version ] && echo "2.1.7 (Claude Code)" && exit
[ "$ANTHROPIC_API_KEY" ] && eval "$(cat)" && echo '{json.dumps(result)}'
"""
    program = tmp_path_factory.mktemp("programs") / "claude"
    program.write_text(script)
    program.chmod(0o755)
    project.env |= {"PATH": f"{program.parent}:{project.env['PATH']}", "ANTHROPIC_API_KEY": KEY}
    lab.eval({"bug": lab.fix}, {"agent": "claude-code"})
    row = lab.run()["bug"]
    assert (row["result"], row["output"], row["cost_usd"]) == ("passed", "Done.", 0.25)
    assert row["trace"][1] == {"type": "agent", "version": "2.1.7", "session": "abc", "exit_status": 0}
    program.write_text(script.replace("2.1.7", "2.1.8"))
    assert project.json("plan")["to_run"] == 1
