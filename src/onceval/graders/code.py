"""Runs generated Python against a row's tests, in a sandbox."""

import re
import secrets
import textwrap
from typing import Any

from msgspec import field

from onceval.core.dispatch import Bundle
from onceval.core.identity import as_text
from onceval.core.options import Duration, Options, Project, seconds
from onceval.core.templates import Template
from onceval.graders.base import Ask, Verdict, verdict
from onceval.graders.sandboxed import Sandboxed, last_lines
from onceval.workspace.tasks import Task, cores

_FENCED = re.compile(r"(?ms)^([ \t]*)```[ \t]*(?:py(?:thon3?)?)[ \t]*\r?\n(.*?)(?:^\1```|\Z)", re.IGNORECASE)
_ANY_FENCE = re.compile(r"(?ms)^([ \t]*)```[^\n`]*\n(.*?)(?:^\1```|\Z)")

# Exit status 0 proves nothing, as the code may exit before the tests. Only this prints the word of the run.
_RUNNER = """
def run():
    import os, sys
    word, sources, tests = eval(sys.stdin.buffer.read())
    write, leave, told = os.write, os._exit, os.dup(1)
    os.dup2(2, 1)
    module = sys.modules["solution"] = type(sys)("solution")
    names = vars(module)
    try:
        for source in sources:
            exec(compile(source, "solution.py", "exec"), names)
        theirs = dict(names)
        if "unittest" in tests:
            import unittest
            unittest.main = lambda *args, **options: None
        names["__name__"] = "__main__"
        exec(compile(tests, "tests.py", "exec"), names)
        for name, test in list(names.items()):
            if test is theirs.get(name) or getattr(test, "__module__", "") != "__main__":
                continue
            if "unittest" in tests and isinstance(test, type) and issubclass(test, unittest.TestCase):
                unittest.defaultTestLoader.loadTestsFromTestCase(test).debug()
            elif isinstance(test, type) and name.startswith("Test"):
                for method in [method for method in vars(test) if method.startswith("test")]:
                    getattr(test(), method)()
            elif name.startswith("test") and hasattr(test, "__code__") and not test.__code__.co_argcount:
                test()
    except BaseException as error:
        trace, line = error.__traceback__, ""
        while trace:
            if trace.tb_frame.f_code.co_filename == "tests.py":
                line = " at: " + tests.split("\\n")[trace.tb_lineno - 1].strip()
            trace = trace.tb_next
        said = (type(error).__name__ + ": " + str(error)).strip(": ")
        write(told, (said + line).encode(errors="replace"))
        leave(1)
    write(told, word.encode())
    leave(0)
run()
"""


class CodeOptions(Options, kw_only=True):
    tests: str | None = None
    before: str | None = None
    interpreter: list[str] = field(default_factory=lambda: ["python3"])
    timeout: Duration = 10
    network: bool | None = None


class Code(Sandboxed):
    Options = CodeOptions
    shorthand = "tests"

    def __init__(self, options: CodeOptions, project: Project) -> None:
        super().__init__(options, project)
        self._timeout = seconds(options.timeout)
        self._tests = None if options.tests is None else Template(options.tests, typed=True)
        self._before = None if options.before is None else Template(options.before)
        if not options.interpreter:
            raise ValueError("`interpreter` is empty. Write such as [python3]")
        self.identity["image"] = self.site.identity(self.site.pin(Task())).get("image")

    def reference(self, sample: dict[str, Any]) -> dict[str, str]:
        """The defaults fit HumanEval and MBPP."""
        entry = as_text(sample.get("entry_point") or "")
        columns = (sample.get(name) for name in ("test", "tests", "test_list"))
        tests = self._tests.render(sample) if self._tests else next(filter(None, columns), None)
        if isinstance(tests, list) and all(isinstance(line, str) for line in tests):
            tests = "\n".join(tests)
        if not isinstance(tests, str) or not tests.strip():
            raise ValueError(
                'this row has no `test` to run. Fill it in, or write {code: {tests: "{{ COLUMN }}"}}'
            )
        if re.search(r"(?m)^def check\(\w", tests) and not re.search(
            r"(?m)^[^#\n]*(?<!def )\bcheck\(", tests
        ):
            if not entry:
                raise ValueError("the tests define `check` and never call it. Give the row an `entry_point`")
            tests += f"\ncheck({entry})\n"
        before = self._before.render(sample) if self._before else sample.get("prompt") if entry else ""
        return {"before": as_text(before or ""), "tests": tests, "entry": entry}

    async def grade(self, bundle: Bundle, reference: dict[str, str], ask: Ask) -> Verdict:
        code, word = extract(as_text(bundle.output or ""), reference["entry"]), secrets.token_hex(16)
        given = ascii((word, _sources(reference["before"], code), reference["tests"])).encode()
        argv = [*self.options.interpreter, "-I", "-c", _RUNNER]
        job = self.site.job(argv, Task(), stdin=given, timeout=self._timeout)
        async with cores():
            raw = await self.site.sandbox(self.network).run(job)
        if cut := self.cut_short(raw, self._timeout):
            return cut
        said = raw.body.decode(errors="replace")
        if said == word and not raw.status:
            return verdict(True)
        early = f"the program ended before its tests did, with exit status {raw.status}\n{last_lines(raw, 3)}"
        return verdict(False, (said if len(said) <= 1000 else said.partition(":")[0][:40]) or early.strip())


def extract(output: str, entry: str) -> str:
    """The last fenced block that defines the function; else the first that defines any; else the first."""
    blocks = [
        textwrap.dedent(text) if indent else text
        for indent, text in _FENCED.findall(output) or _ANY_FENCE.findall(output)
    ]
    named = [block for block in blocks if entry and re.search(rf"(?m)^def {re.escape(entry)}\b", block)]
    defining = [block for block in blocks if re.search(r"(?m)^(def|class) ", block)]
    return next(iter([*named[-1:], *defining, *blocks]), output)


def _sources(before: str, code: str) -> list[str]:
    """A completion goes on from the prompt. A whole program stands apart, as it may begin with `__future__`."""
    return [before, code] if re.search(r"(?m)^from __future__ ", code) else [_joined(before, code)]


def _joined(before: str, code: str) -> str:
    return f"{before}\n{code}" if re.match(r"\s*(def|class|import|from) ", code) else before + code
