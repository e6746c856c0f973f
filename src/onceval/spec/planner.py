"""Reads the dataset once, and makes the cases and the design of a plan."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from onceval.core.errors import Mistake, suggest
from onceval.core.fields import lookup
from onceval.core.identity import canonical, digest, identify
from onceval.core.plan import Arm, Case, Check, Design
from onceval.spec.evalfile import Eval
from onceval.spec.samples import Samples, samples
from onceval.spec.scratch import Scratch

T = TypeVar("T")

PAGE_TRIALS = 512
PAGE_BYTES = 1 << 20
_encode = msgspec.json.Encoder().encode


@dataclass
class Draft:
    """A plan that is not in the ledger yet, and has no draws."""

    design: Design
    pages: Callable[[], Iterator[bytes]]


def draft(evaluation: Eval) -> Draft:
    """Raises Mistake, with all that is wrong in the eval file and its dataset."""
    planner = Planner(evaluation)
    cases = planner.selected(planner.case(where, sample) for where, sample in planner.samples())
    arms = [
        Arm(target.fingerprint, target.identity, prompt, evaluation.prompts[prompt].fingerprint)
        for target, prompt in evaluation.arms
    ]
    return planner.bind(cases, arms, evaluation.settings.repeats)


class Planner:
    def __init__(self, evaluation: Eval) -> None:
        self.eval = evaluation
        self.scratch = Scratch()
        self._arms = evaluation.arms
        self.shown = sorted({column for prompt in evaluation.prompts for column in prompt.columns})
        self._faults: dict[str, int] = {}
        self._complaints = 0

    def samples(self) -> Samples:
        if dataset := self.eval.dataset:
            yield from samples(dataset, self.eval.project.folder, ("dataset",), self.eval.reader)

    def _complain(self, where: str, message: str) -> None:
        """A mistake that many rows share is told for the first few, so that it hides no other."""
        self._complaints += 1
        count = self._faults.get(message, 0)
        if count or len(self._faults) < 1000:
            self._faults[message] = count + 1
        if count < 5:
            self.eval.mistakes.add(where, message)

    def _trying(self, where: str, who: str, make: Callable[..., T], *arguments: Any) -> T | None:
        try:
            return make(*arguments)
        except ValueError as error:
            self._complain(where, f"{who}: {error}")
            return None

    def case(self, where: str, sample: dict[str, Any]) -> Case:
        before = self._complaints
        prompts = [self._trying(where, "prompt", prompt.render, sample) for prompt in self.eval.prompts]
        rendered = before == self._complaints
        keys = []
        for named, index in self._arms:
            prompt = prompts[index]
            if prompt in (None, "") and named.target.needs_prompt:
                if rendered:
                    self._complain(where, _no_input(sample))
                continue
            request = self._trying(where, named.label, named.target.request, prompt, sample)
            shown = canonical((self.eval.settings.name, named.fingerprint, sample.get("id"), request))
            key = digest(self.eval.project.secrets.scrub(shown))  # so that a new key is not a new trial
            # Rows, or prompts, that look alike to a target are still separate trials.
            if ("id" not in sample or len(prompts) > 1) and (count := self.scratch.count(key)[0]) > 1:
                key = identify(key, count)
            keys.append(key)
        return Case(self.sample_id(where, sample), sample, prompts, keys, self.checks(where, sample))

    def sample_id(self, where: str, sample: dict[str, Any]) -> str:
        if (given := sample.get("id")) is not None:
            count, first = self.scratch.count(given, where)
            if count > 1:
                self._complain(where, f"the id {given!r} is also used at {first}. Each row needs its own")
            return str(given)
        shown = []
        for column in self.shown:
            try:
                shown.append(_encode(lookup(sample, column)))
            except KeyError:
                continue
        if not shown or "row" in self.shown:
            answer = sample.get("expected")
            shown = [_encode(value) for name, value in sample.items() if value != answer or name == "input"]
        made = digest(b"\0".join(sorted(set(shown)))).hex()[:12]
        count = self.scratch.count(made, where)[0]
        return made if count == 1 else f"{made}-{count}"

    def checks(self, where: str, sample: dict[str, Any]) -> list[Check]:
        checks, before = [], self._complaints
        for column, named, seen in (
            self._trying(where, "graders", lambda: list(self.eval.graders.of(sample))) or ()
        ):
            reference = self._trying(where, named.name, named.grader.reference, seen)
            checks.append(Check(column, identify(named.fingerprint, reference), named.keys.required))
        unread = len(self.eval.graders.listed) < len(self.eval.settings.graders) or self._complaints > before
        if not unread and not any(check.required for check in checks):
            advice = "List one in the eval file, such as graders: [exact]"
            self._complain(
                where, f"no required grader applies to this row, so any answer would pass. {advice}"
            )
        return checks

    def encode(self, case: Case) -> bytes:
        data = _encode(case)
        if self.eval.project.secrets.scrub(data) != data:
            self._complain(
                "", f"sample {case.id} or its prompt holds a secret, which may not be stored. Remove it"
            )
        return data

    def selected(self, cases: Iterable[Case]) -> Iterator[bytes]:
        """`--limit` ranks samples by a hash of their ids: a larger limit keeps a smaller one's samples."""
        selection = self.eval.selection
        unmet = set(selection.samples)
        for case in cases:
            if selection.samples and case.id not in selection.samples:
                continue
            unmet.discard(case.id)
            data = self.encode(case)
            if selection.limit:
                self.scratch.keep("cases", data, identify("limit", case.id))
            else:
                yield data
        for missing in sorted(unmet):
            self._complain("--sample", f"no sample has the id {missing!r}")
        if selection.limit:
            yield from self.scratch.kept("cases", selection.limit)

    def bind(self, cases: Iterable[bytes], arms: list[Arm], repeats: int) -> Draft:
        names, samples = [], 0
        for page in _paged(cases, max(1, PAGE_TRIALS // (len(arms) * repeats or 1))):
            data = b"[%b]" % b",".join(page)
            self.scratch.keep("pages", data)
            names.append(digest(data))
            samples += len(page)
        for message, count in self._faults.items():
            if count > 5:
                self.eval.mistakes.add("", f"and in {count - 5:,} more rows, {message}")
        try:
            self.eval.mistakes.check()
        except Mistake as mistake:
            raise Mistake(self.eval.project.secrets.clean(str(mistake))) from None
        settings = self.eval.settings
        design = Design(
            settings.name, arms, self.eval.graders.columns, repeats, samples, names, settings.gate
        )
        return Draft(design, lambda: self.scratch.kept("pages"))


def _paged(cases: Iterable[bytes], most: int) -> Iterator[list[bytes]]:
    page: list[bytes] = []
    size = 0
    for case in cases:
        page.append(case)
        size += len(case)
        if len(page) >= most or size >= PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page


def _no_input(sample: dict[str, Any]) -> str:
    if "input" in sample:
        return "the input is empty. Fill it in, or remove the row"
    mapping = "Map a column with dataset: {path: ..., input: COLUMN}, or write a `prompt`."
    return f"this row has no `input`. {mapping} {suggest('input', sample)}"
