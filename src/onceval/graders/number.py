"""Compares the last number of the output with the last number of the expected text."""

import re
from collections import deque
from fractions import Fraction
from typing import Annotated, Any

from msgspec import Meta

from onceval.core.dispatch import Bundle
from onceval.core.identity import as_text
from onceval.graders.base import AgainstExpected, Ask, ExpectedOptions, Verdict, brief, verdict

_NUMBER = re.compile(
    r"""(?P<minus>(?<![\w)\]%-])[-\u2212]\\?[$€£¥]?)?      # after an operand, a dash subtracts
        (?P<digits>\d{1,3}(?:(?:,|\{,\}|\\,|[\u00a0\u202f\u2009])\d{3})+(?!\d)(?:\.\d+)?
                  |\d+(?:\.\d+)?(?:[eE][-+]?\d{1,3}(?!\d))?
                  |(?<![\w.])\.\d+)
        (?:/(?P<below>[1-9]\d*)(?![.,]?\d))?""",
    re.VERBOSE,
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_DECIMAL_COMMA = re.compile(r"[^\d]*\d[\d. ]*,(?:\d{1,2}|\d{4,})[^\d]*|[^\d]*0,\d+[^\d]*")
_LONGEST = 1000


def last_number(text: str) -> tuple[Fraction, str] | None:
    last = deque(_NUMBER.finditer(_LATEX_FRACTION.sub(r"\1/\2", text)), maxlen=1)
    if not last or len(last[0][0]) > _LONGEST:
        return None
    match = last[0]
    value = Fraction(re.sub(r"[^\d.eE+-]", "", match["digits"])) / int(match["below"] or 1)
    return -value if match["minus"] else value, match[0]


class NumberOptions(ExpectedOptions, kw_only=True):
    tolerance: Annotated[float, Meta(ge=0)] = 0
    relative: Annotated[float, Meta(ge=0)] = 0


class Number(AgainstExpected):
    Options = NumberOptions

    def reference(self, sample: dict[str, Any]) -> list[str]:
        expected, numbers = super().reference(sample), []
        for text in map(as_text, expected if isinstance(expected, list) and expected else [expected]):
            if len(text) < 40 and _DECIMAL_COMMA.fullmatch(text):
                raise ValueError(f"the expected {text!r} may have a decimal comma. Write it with a point")
            if (found := last_number(text)) is None:
                raise ValueError(f"the expected value, {brief(text)}, holds no number")
            numbers.append(str(found[0]))
        return numbers

    async def grade(self, bundle: Bundle, reference: list[str], ask: Ask) -> Verdict:
        if (found := last_number(as_text(bundle.output))) is None:
            return verdict(False, "the answer holds no number")
        tolerance, relative = Fraction(str(self.options.tolerance)), Fraction(str(self.options.relative))
        wanted = [Fraction(number) for number in reference]
        close = any(abs(found[0] - number) <= max(tolerance, relative * abs(number)) for number in wanted)
        shown = wanted[0] if wanted[0].denominator == 1 else f"{float(wanted[0]):.12g}"
        return verdict(close, f"found {brief(found[1])}, expected {shown}")
