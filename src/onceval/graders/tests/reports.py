"""The command that runs the tests, and how its result is read: exit status, JUnit report or reward file."""

import json
import math
import re
import secrets
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from onceval.core.dispatch import Raw
from onceval.graders.base import Ungradable, Verdict, measured, verdict
from onceval.graders.sandboxed import last_lines
from onceval.graders.tests.options import TestsOptions
from onceval.workspace.sandbox import read
from onceval.workspace.tasks import argv_of

LOGS = "/logs/verifier"  # empty at the start, and outside the patch's reach
_MAX_REPORT = 256 << 20


class Runner:
    def __init__(self, tests: TestsOptions) -> None:
        """Raises ValueError."""
        self._tests, self._listed = tests, [*tests.fail_to_pass, *tests.pass_to_pass]
        self.argv = argv_of(tests.run)
        if not self.argv and self._listed and all("::" in name for name in self._listed):
            self.argv = [
                "python3",
                "-m",
                "pytest",
                *sorted({name.partition("::")[0] for name in self._listed}),
            ]
        if not self.argv:
            raise ValueError("nothing says how to run the tests. Give `run`, such as [python3, -m, pytest]")
        # Code under test can end the runner with status 0, so a known runner must also say that tests passed.
        self._own_report = ""
        if self._runs("pytest") and not (tests.junit or tests.reward):
            self._own_report = f"{secrets.token_hex(8)}.xml"
            end = self.argv.index("--") if "--" in self.argv else len(self.argv)
            self.argv.insert(end, f"--junitxml={LOGS}/{self._own_report}")
        if self._listed and not (tests.junit or self._own_report):
            raise ValueError("lists of tests need a report. Set `junit` to the file that `run` writes")

    def _runs(self, module: str) -> bool:
        return Path(self.argv[0]).name == module or ("-m", module) in zip(
            self.argv, self.argv[1:4], strict=False
        )

    def verdict(self, raw: Raw, tree: Path, logs: Path) -> Verdict:
        """Raises Ungradable."""
        stderr, ending = raw.meta.get("stderr", ""), f"exit status {raw.status}\n{last_lines(raw)}"
        if self._tests.reward:
            return _reward(logs, self._tests.threshold, ending)
        if self._own_report or self._tests.junit:
            folder, name = (logs, self._own_report) if self._own_report else (tree, self._tests.junit)
            if (report := read(folder, name, _MAX_REPORT)) is not None:
                return self._by_report(_results(report), raw.status, ending)
            if re.search(r"(?m)^\S+: No module named pytest$", stderr):
                raise Ungradable(f"pytest is not installed for {self.argv[0]} in the sandbox")
            return verdict(False, f"the tests ended without a report, with {ending}")
        if self._runs("unittest") and not raw.status:
            ran = re.search(r"(?m)^Ran (\d+) tests? in .*\n+OK(?: \(skipped=(\d+))?", stderr)
            return verdict(bool(ran and int(ran[1]) > int(ran[2] or 0)), f"no test passed, with {ending}")
        return verdict(not raw.status, ending)

    def _by_report(self, results: dict[str, set[str]], status: int, ending: str) -> Verdict:
        if not self._listed:
            seen = set().union(*results.values())
            why = ending if status or "failed" in seen else f"no test passed, with {ending}"
            return verdict(not status and "passed" in seen and "failed" not in seen, why)
        faults = []
        for title, fine in ("fail_to_pass", {"passed"}), ("pass_to_pass", {"passed", "xfailed"}):
            for name in getattr(self._tests, title):
                if not (found := results.get(_key(name), {"missing"})) <= fine:
                    faults.append(f"{name} ({title}): {min(found - fine)}")
        count = f"{len(faults):,} of {len(self._listed):,} listed tests did not pass"
        return verdict(not faults, "\n".join([count, *faults[:10]]))


def _key(name: str) -> str:
    """A test's id, as pytest or unittest writes it, in JUnit's spelling."""
    if found := re.fullmatch(r"(\w+) \(([\w.]+)\)", name):
        return f"{found[2].removesuffix(f'.{found[1]}')}.{found[1]}"
    path, bracket, parameters = name.partition("[")
    file, colons, rest = path.partition("::")
    if colons and file.endswith(".py"):
        file = file.removesuffix(".py").replace("/", ".")
    return (file + colons + rest).replace("::", ".") + bracket + parameters


def _results(report: bytes) -> dict[str, set[str]]:
    """What became of the tests that go by each name."""
    try:
        root = ElementTree.fromstring(report)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise Ungradable(f"the JUnit report cannot be read: {error}") from None
    results = defaultdict(set)
    for case in root.iter("testcase"):
        skipped = case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            result = "failed"
        elif skipped is not None:
            result = "xfailed" if skipped.get("type") == "pytest.xfail" else "skipped"
        else:
            result = "passed"
        name = case.get("name", "")
        whole = f"{case.get('classname', '')}.{name}".lstrip(".")
        # SWE-bench cuts an id at its first space.
        for key in name, _key(name), whole, whole.partition(" ")[0]:
            results[key].add(result)
    return results


def _reward(logs: Path, threshold: float, ending: str) -> Verdict:
    """A reward that is missing or unreadable is an error, and not a zero."""
    data = read(logs, "reward.json")
    try:
        given = json.loads(data) if data is not None else float(read(logs, "reward.txt") or b"")
    except (ValueError, RecursionError):
        raise Ungradable(f"the tests left no readable reward in {LOGS}, with {ending}") from None
    named = given if isinstance(given, dict) else {"reward": given}
    values = [named["reward"]] if "reward" in named else list(named.values())
    if not values or not all(type(value) in (int, float) and math.isfinite(value) for value in values):
        raise Ungradable("the reward is not a finite number")
    return measured(
        value := min(values), threshold, "" if value >= threshold else f"reward {value:g}, {ending}"
    )
