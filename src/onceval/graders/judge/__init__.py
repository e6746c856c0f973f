"""A model that grades: by a rubric, by criteria, against a reference, or against a rival answer."""

from typing import Any, Literal

import msgspec

from onceval.core.dispatch import Bundle
from onceval.core.errors import suggest
from onceval.core.fields import lookup
from onceval.core.options import Count, Project, Share
from onceval.core.templates import Template
from onceval.graders.base import Ask, Grader, Question, Ungradable, Verdict, measured
from onceval.graders.judge import briefs
from onceval.graders.judge.replies import read_reply
from onceval.graders.judge.votes import count_votes
from onceval.providers.model import Model, ModelOptions

_FROM_THE_ANSWER = {"output", "tool_calls", "trace"}
_WORDS = ("pass", "fail", "uncertain")
_SIDES = ("a", "b", "tie")


class JudgeOptions(ModelOptions, kw_only=True):
    model: str = ""
    panel: list[ModelOptions] | None = None
    votes: Literal["majority", "all", "any"] | Count = "majority"

    rubric: str | None = None
    criteria: dict[str, str] | list[str] | None = None
    threshold: Share | None = None
    question: str | None = None
    reference: bool | str = False
    against: str | None = None
    order_flips: Literal["uncertain", "tie"] = "uncertain"

    def __post_init__(self) -> None:
        if bool(self.model) == bool(self.panel):
            raise ValueError("give the judge a `model`, or a `panel` of them")
        if not (self.rubric or self.criteria or self.reference or self.against):
            raise ValueError(
                "tell the judge what to look for: `rubric`, `criteria`, `reference: true` or `against`"
            )
        if self.against and self.criteria:
            raise ValueError("a pairwise judge takes a `rubric`, and not `criteria`")
        if isinstance(self.votes, int) and self.votes > len(self.panel or [self]):
            raise ValueError("`votes` is more than the panel has members")
        if self.model:
            super().__post_init__()
        elif stray := set(msgspec.to_builtins(self)) & set(ModelOptions.__struct_fields__):
            raise ValueError(f"with a `panel`, `{min(stray)}` belongs to each of its members")


class Judge(Grader):
    Options = JudgeOptions
    shorthand = "rubric"
    role = "judge"

    def __init__(self, options: JudgeOptions, project: Project) -> None:
        super().__init__(options, project)
        self._models = [Model(member, project.secrets) for member in options.panel or [options]]
        self.senders += self._models
        identities = [project.secrets.clean(model.identity) for model in self._models]
        if any(identities.count(identity) > 1 for identity in identities):
            raise ValueError("the panel has the same model twice")
        own = set(JudgeOptions.__struct_fields__) - {*ModelOptions.__struct_fields__, "panel"}
        self.identity = {key: value for key, value in self.identity.items() if key in own} | {
            "models": identities
        }
        criteria = options.criteria or {}
        self._criteria = (
            criteria if isinstance(criteria, dict) else {f"c{n}": text for n, text in enumerate(criteria, 1)}
        )
        texts = {
            "rubric": options.rubric,
            "criteria": self._criteria,
            "reference": "{{ expected }}" if options.reference is True else options.reference or None,
            "rival": options.against
            and (options.against if "{{" in options.against else f"{{{{ {options.against} }}}}"),
        }
        self._texts = Template(texts)
        self._question = Template(options.question) if options.question else None
        self._prompt = project.prompt

    def reference(self, sample: dict[str, Any]) -> dict[str, Any]:
        """The question, and the columns that the judge's templates use. Never the target's name."""
        template = self._question or (None if "input" in sample else self._prompt)
        columns = {}
        for name in sorted(self._texts.names - _FROM_THE_ANSWER):
            try:
                columns[name] = sample if name == "row" else lookup(sample, name)
            except KeyError:
                raise ValueError(f"there is no column {name!r}. {suggest(name, sample)}") from None
        if not self._texts.names & _FROM_THE_ANSWER:
            self._render(columns)  # so that a null is found before anything is paid for
        return {"question": template.render(sample) if template else sample.get("input"), "columns": columns}

    def _render(self, columns: dict[str, Any], **answer: Any) -> dict[str, Any]:
        return dict(self._texts.render(columns.get("row", {}) | columns, **answer))

    async def grade(self, bundle: Bundle, reference: dict[str, Any], ask: Ask) -> Verdict:
        calls = msgspec.to_builtins(bundle.tool_calls)
        texts = self._render(reference["columns"], output=bundle.output, tool_calls=calls, trace=bundle.trace)
        case = briefs.Case(reference["question"], briefs.answer_text(bundle.output, calls), **texts)
        verdicts = []
        for model in self._models:
            try:
                verdicts.append(
                    await (self._compare if self.options.against else self._assess)(model, case, ask)
                )
            except Ungradable as error:
                verdicts.append(Verdict("unscorable", None, str(error)))
        if len(verdicts) == 1:
            return verdicts[0]
        needed = {"majority": len(verdicts) // 2 + 1, "all": len(verdicts), "any": 1}.get(
            self.options.votes, self.options.votes
        )
        return count_votes(
            dict(
                zip((f"{n}. {m.options.model}" for n, m in enumerate(self._models, 1)), verdicts, strict=True)
            ),
            needed,
        )

    async def _ask(
        self, model: Model, brief: briefs.Brief, case: briefs.Case, ask: Ask
    ) -> tuple[dict[str, str], str]:
        def read(reply: Bundle) -> tuple[dict[str, str], str]:
            return read_reply(
                reply, list(self._criteria), _SIDES if case.rival is not None else _WORDS, case.quotable
            )

        return await ask(Question(model, model.identity, brief, read))

    async def _assess(self, model: Model, case: briefs.Case, ask: Ask) -> Verdict:
        words, reasoning = await self._ask(model, briefs.assessment(case), case, ask)
        passes, unsure = (list(words.values()).count(word) / len(words) for word in ("pass", "uncertain"))
        threshold = 1.0 if self.options.threshold is None or not self._criteria else self.options.threshold
        if self._criteria:
            reasoning = f"{', '.join(f'{name}: {word}' for name, word in words.items())}. {reasoning}".strip()
        if passes < threshold <= passes + unsure + 1e-9:
            return Verdict("uncertain", None, reasoning)
        return measured(passes, threshold, reasoning)

    async def _compare(self, model: Model, case: briefs.Case, ask: Ask) -> Verdict:
        """In both orders, since judges favour a position."""
        points, reasons = [], []
        for side in "ab":
            words, reasoning = await self._ask(model, briefs.comparison(case, first=side == "a"), case, ask)
            points.append(0.5 if (word := words["verdict"]) == "tie" else float(word == side))
            reasons.append(
                f"As {side.upper()} it {['lost', 'tied', 'won'][int(2 * points[-1])]}. {reasoning}".strip()
            )
        if sorted(points) == [0, 1] and self.options.order_flips == "uncertain":
            return Verdict("uncertain", None, " ".join(["The verdict changed with the order.", *reasons]))
        return measured(
            sum(points) / 2,
            0.5 if self.options.threshold is None else self.options.threshold,
            " ".join(reasons),
        )
