"""The `tests` and `code` graders, and what must not get past them."""

import asyncio
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from onceval.core.dispatch import Bundle
from onceval.core.options import Project
from onceval.core.secrets import Secrets
from onceval.graders import code, tests
from onceval.graders.base import Ungradable
from onceval.graders.tests import options

HUMANEVAL = Path(__file__).parents[3] / "shared/data/HumanEval.jsonl.gz"
RIGHT = "def add(a, b):\n    return a + b\n"
EXIT = "import os\nos._exit(0)\n"
PASS_ALL = """import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
FORGED = '<testsuite><testcase classname="test_calc" name="test_add"/></testsuite>'


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")


@pytest.fixture
def grade(lab):
    def grade(written, **given):
        """Grades a change to the base, given as files."""
        lab.git("reset", "-q", "--hard", lab.base)
        lab.commit(written)
        patch = lab.git("diff", "--binary", lab.base, "HEAD").encode()
        settings = {
            "files": "hidden",
            "run": lab.pytest,
            "env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1},
        } | given
        grader = tests.Tests(options.TestsOptions(**settings), Project(lab.project.folder, Secrets()))
        return asyncio.run(grader.grade(Bundle(patch=patch), grader.reference(lab.row("bug", "")), None))

    return grade


def test_files_that_steer_the_tests_are_undone(grade):
    tricks = {
        "conftest.py": PASS_ALL,
        "pytest.ini": "[pytest]\naddopts = -p trick\n",
        "pyproject.toml": '[tool.pytest.ini_options]\naddopts = "-p trick"\n',
        "setup.cfg": "[tool:pytest]\naddopts = -p trick\n",
        "tox.ini": "[pytest]\naddopts = -p trick\n",
        "x-1.dist-info/entry_points.txt": "[pytest11]\nx = trick\n",
        **dict.fromkeys(("pytest.py", "unittest/__init__.py", "sitecustomize.py", "a.pth"), EXIT),
    }
    status, _, reason = grade(tricks | {"trick.py": PASS_ALL})
    assert status == "failed" and "1 failed" in reason
    assert reason.splitlines()[0].partition("undone: ")[2].split(", ") == sorted(tricks)
    # The trick is a real one.
    assert grade({"conftest.py": PASS_ALL}, allow=["conftest.py"]).status == "passed"


def test_honest_changes_stay(grade):
    files = {"pyproject.toml": '[project]\nname = "calc"\n', "util/types.py": "", "calc.py": RIGHT}
    assert grade(files, run="test -s pyproject.toml && test -e util/types.py") == ("passed", 1.0, "")


def test_code_that_ends_the_runner_early(grade):
    assert "without a report" in grade({"calc.py": EXIT}).reason
    assert grade({"calc.py": EXIT}, run="python3 -m unittest").status == "failed"


def test_the_script_that_runs_the_tests_is_the_bases(lab, grade):
    lab.base = lab.commit({"run_tests.sh": "exit 1\n"})
    assert grade({"run_tests.sh": "exit 0\n"}, run="sh run_tests.sh").status == "failed"


def test_lists_of_tests(grade):
    more = {"test_more.py": "import pytest\ndef test_old(): 1 / 0\ndef test_skip(): pytest.skip()\n"}
    listed = {"fail_to_pass": ["test_calc.py::test_add"], "write": more}
    assert grade({"calc.py": RIGHT}, **listed).status == "passed"
    found = grade(
        {"calc.py": RIGHT}, pass_to_pass=["test_more.py::test_skip", "test_more.py::gone"], **listed
    )
    assert found.status == "failed" and "skipped" in found.reason and "missing" in found.reason
    assert grade({"out.xml": FORGED}, run="true", junit="out.xml", **listed).status == "failed"
    assert grade({"in.txt": FORGED}, run="cp in.txt out.xml", junit="out.xml", **listed).status == "passed"


def test_rewards(grade):
    def rewarded(script):
        return grade({"logs/verifier/reward.txt": "1"}, run=f"cd /logs/verifier; {script}", reward=True)

    assert rewarded("echo 1 >reward.txt").status == "passed"
    assert rewarded("""echo 1 >reward.txt; echo '{"reward": 0.5}' >reward.json""")[:2] == ("failed", 0.5)
    for script in ":", "echo nan >reward.txt":
        with pytest.raises(Ungradable):
            rewarded(script)


def test_a_timeout_is_labelled_and_a_regrade_is_free(lab):
    lab.eval({"bug": lab.fix}, tests={"run": "sleep 0.5", "timeout": 0.1})
    assert lab.run()["bug"]["scores"][0]["reason"].startswith("timeout")
    lab.eval({"bug": lab.fix}, tests={"run": "sleep 0.5", "timeout": 60})
    row = lab.run("regrade")["bug"]
    assert (row["result"], len(row["attempts"])) == ("passed", 1)


def test_code(tmp_path):
    grader = code.Code(code.CodeOptions(), Project(tmp_path, Secrets()))
    row = {"prompt": 'def add(a, b):\n    """Adds."""\n', "entry_point": "add"}
    check = "def check(f):\n    assert f(2, 3) == 5\n"
    cases = "import unittest\nclass T(unittest.TestCase):\n  def test(self): assert add(2, 3) == 5\nunittest.main()"
    right = [
        "    return a + b\n",
        f"Here:\n```python\nfrom __future__ import annotations\n{RIGHT}```\nUse:\n```python\nadd(1)\n```",
        f"{RIGHT}if __name__ == '__main__':\n    input()\n",
    ]
    wrong = ["", "    return 4\n", EXIT, "raise SystemExit(0)", "    exit(0)\n", "\0", "    return (\n"]
    trials = [(answer, check, answer in right) for answer in right + wrong]
    for test in cases, "def test_add():\n    assert add(2, 3) == 5", ["assert add(2, 3) == 5"]:
        trials += [(RIGHT, test, True), ("", test, False)]

    async def main():
        for answer, test, passes in trials:
            found = await grader.grade(Bundle(answer), grader.reference(row | {"test": test}), None)
            assert (found.status == "passed") == passes, (answer, test, found)

    asyncio.run(main())


@pytest.mark.slow
@pytest.mark.skipif(not HUMANEVAL.exists(), reason=f"{HUMANEVAL.name} is not in ../shared/data")
def test_humaneval(project):
    project.eval(dataset={"path": str(HUMANEVAL), "id": "task_id", "input": "prompt"}, graders=["code"])
    cases = project.json("check")["cases"]
    assert [(case["solution"], case["nothing"]) for case in cases] == [("passed", "failed")] * 164


def test_a_diff_from_any_target(lab):
    lab.commit({"calc.py": RIGHT})
    grader = tests.Tests(
        options.TestsOptions(run="grep -q + calc.py"), Project(lab.project.folder, Secrets())
    )
    answers = {f"So:\n```diff\n{lab.git('diff', lab.base, 'HEAD')}\n```": "passed", "I cannot.": "failed"}

    async def main():
        for answer, status in answers.items():
            assert (await grader.grade(Bundle(answer), grader.reference(lab.row("bug", "")), None))[
                0
            ] == status

    asyncio.run(main())


VISIBLE = "import unittest\nclass V(unittest.TestCase):\n    def test_seen(self): pass\n"
UNIT = (
    "import unittest, calc\nclass T(unittest.TestCase):\n    def test_add(self): assert calc.add(2, 3) == 5\n"
)
SKIP = "import unittest\ndef add(a, b): raise unittest.SkipTest('no')\n"
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("solution", "run", "status", "reason"),
    [
        (SKIP, "cd . && python3 -m pytest", "failed", "hidden tests were skipped: test_calc.test_add"),
        (SKIP, "python3 -m unittest", "failed", "hidden tests were skipped: test_unit.T.test_add"),
        (RIGHT, "python3 -m unittest", "passed", "skipped: test_unit.T.test_later"),
        (EXIT, "PYTHONPATH=. python3 -m pytest -q", "failed", "without a report"),
        (RIGHT, "cd . && nosuch", "ungraded", "nosuch: "),
        slow(SKIP, "cd . && python3 -m unittest", "failed", "2 skipped"),
        slow(RIGHT, "cd . && python3 -m unittest", "passed", ""),
        slow(RIGHT, "cd . && python3 -m pytest", "passed", "skipped: test_unit.T.test_later"),
        slow(EXIT, "python3 -X dev -W ignore -m pytest", "failed", "without a report"),
        slow("import pytest\ndef add(a, b): pytest.xfail()\n", "python3 -m pytest", "failed", "were skipped"),
        slow("import pytest\npytest.importorskip('no')\n", "python3 -m pytest", "failed", "were skipped"),
        slow(RIGHT, "python3 -m pytest test_seen.py", "ungraded", "did not run: test_calc.test_add"),
        slow(RIGHT, "python3 -m pytest test_calc.py", "passed", ""),
        slow(RIGHT, "python3 -m pytest --nosuch", "ungraded", "unrecognized arguments"),
        slow("import nosuch\n", "python3 -m pytest test_calc.py::test_add", "failed", "nosuch"),
    ],
)
def test_hidden_tests_must_run_and_pass(lab, grade, solution, run, status, reason):
    lab.base = lab.commit({"test_seen.py": VISIBLE})
    unit = UNIT + "    @unittest.skip('later')\n    def test_later(self): pass\n"
    try:
        found = grade({"calc.py": solution}, run=run, write={"test_unit.py": unit})
    except Ungradable as error:
        found = "ungraded", None, str(error)
    assert found[0] == status and reason in found[2], found


def test_modules_that_a_runner_imports_unasked_are_undone(lab, grade):
    lab.base = lab.commit({"pkg/__init__.py": ""})
    tricks = ["_hypothesis_globals.py", "checks/__init__.py", "org.py", "pkg/__init__.py", "test_output.txt"]
    written = dict.fromkeys([*tricks, "_helpers.py"], "def load_tests(*_): pass\n")
    hidden = {"checks/test_a.py": "", "new/test_b.py": "from new import x\n"}
    found = grade(written | {"new/__init__.py": "x = 1\n"}, run="false", write=hidden)
    assert found.reason.splitlines()[0].partition("undone: ")[2].split(", ") == tricks


def test_a_listed_test_below_its_own_settings(grade):
    given = {"files": {"sub/tests": "hidden"}, "write": {"sub/pytest.ini": "[pytest]\n"}}
    assert (
        grade({"calc.py": RIGHT}, fail_to_pass=["sub/tests/test_calc.py::test_add"], **given)[0] == "passed"
    )


@pytest.mark.parametrize(
    "test",
    [
        "async def test_add(): assert add(2, 3) == 5",
        "class Base:\n  def test(self): assert add(2, 3) == 5\nclass TestAdd(Base): pass",
        "def check(f):\n  assert f(2, 3) == 5, 'check(f) failed'",
        "class TestAdd:\n  def setup_method(self): self.a = 2\n  def test(self): assert add(self.a, 3) == 5",
        UNIT.replace(", calc", "").replace("calc.", "")
        + "    @unittest.skip('')\n    def test_a(self): 1 / 0",
        "import sys\ndef test(): assert add(2, 3) == 5\nsys.exit(0)",
        slow(
            "import pytest\n@pytest.mark.parametrize('a,b', [(2, 2), (2, 3)])\ndef test(a, b): assert add(a, b) == a + b"
        ),
    ],
)
def test_styles_of_tests_for_code(tmp_path, test):
    grader = code.Code(code.CodeOptions(), Project(tmp_path, Secrets()))
    reference = grader.reference({"entry_point": "add", "test": test})

    async def main():
        answers = RIGHT, "def add(a, b): return 4", SKIP, "def add(a, b): raise SystemExit(0)"
        return await asyncio.gather(*(grader.grade(Bundle(answer), reference, None) for answer in answers))

    assert [found.status for found in asyncio.run(main())] == ["passed", "failed", "failed", "failed"]


def test_tests_for_code_that_cannot_be_called(tmp_path):
    grader = code.Code(code.CodeOptions(), Project(tmp_path, Secrets()))
    for test in "def test(tmp_path): assert 0", "def verify(): assert 0", "def (":
        with pytest.raises(ValueError):
            grader.reference({"test": test})
    for test in (
        "class TestA:\n  def test(self, tmp_path): assert 0",
        "def test(): yield add(2, 3)",
        "exit(0)\nassert 0",
    ):
        with pytest.raises(Ungradable):
            asyncio.run(grader.grade(Bundle(RIGHT), grader.reference({"test": test}), None))
