"""Graders that compare texts. A list of expected texts is a list of right answers."""

import unicodedata
from typing import Any

import msgspec

from onceval.core.dispatch import Bundle
from onceval.core.identity import as_text
from onceval.graders.base import AgainstExpected, Ask, ExpectedOptions, Verdict, brief, verdict
from onceval.graders.values import same


class TextOptions(ExpectedOptions, kw_only=True):
    ignore_case: bool = False


def normal(value: Any, ignore_case: bool = False) -> str:
    text = unicodedata.normalize("NFC", as_text(value)).replace("\r\n", "\n").strip()
    return text.casefold() if ignore_case else text


def alternatives(expected: Any) -> list[Any]:
    texts = isinstance(expected, list) and expected and all(isinstance(item, str) for item in expected)
    return expected if texts else [expected]


class Exact(AgainstExpected):
    Options = TextOptions

    async def grade(self, bundle: Bundle, reference: Any, ask: Ask) -> Verdict:
        fold = self.options.ignore_case
        output = normal(bundle.output, fold)
        if any(output == normal(answer, fold) for answer in alternatives(reference)):
            return verdict(True)
        # Where one side is a value and the other its JSON text, spacing and key order do not count.
        typed = not (isinstance(bundle.output, str) and isinstance(reference, str))
        return verdict(
            typed and same(_value(bundle.output), _value(reference)), f"expected {brief(reference)}"
        )


def _value(value: Any) -> Any:
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except (msgspec.DecodeError, RecursionError):
        return value


class ContainsOptions(TextOptions, kw_only=True):
    all: bool = False
    negate: bool = False


class Contains(AgainstExpected):
    Options = ContainsOptions

    def reference(self, sample: dict[str, Any]) -> list[str]:
        expected = super().reference(sample)
        parts = [
            normal(part, self.options.ignore_case)
            for part in (expected if isinstance(expected, list) else [expected])
        ]
        if not parts or not all(parts):
            raise ValueError("the expected text is empty, and every answer would contain it")
        return parts

    async def grade(self, bundle: Bundle, reference: list[str], ask: Ask) -> Verdict:
        output = normal(bundle.output, self.options.ignore_case)
        absent = [part for part in reference if part not in output]
        found = not absent if self.options.all else len(absent) < len(reference)
        if self.options.negate:
            return verdict(not found, f"contains {brief(next((p for p in reference if p in output), ''))}")
        return verdict(found, f"lacks {brief(absent[0])}" if absent else "")
