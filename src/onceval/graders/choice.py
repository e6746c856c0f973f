"""Reads the letter that an answer picks in a multiple-choice question."""

import re
from string import ascii_uppercase
from typing import Any

from onceval.core.dispatch import Bundle
from onceval.core.fields import lookup
from onceval.core.identity import as_text
from onceval.graders.base import AgainstExpected, Ask, ExpectedOptions, Verdict, brief, verdict
from onceval.graders.text import normal
from onceval.graders.values import parse

_OPEN = r"[\s*_`$(\[{\"']{0,8}"
_CLOSE = r"[ \t*_`$)\]}\"']{0,8}"
# "a" and "I" are words too, so a letter counts only where no sentence runs on from it.
_LETTER = rf"(?:([B-HJ-Z])\b(?!['\u2019-]\w)|([A-Za-z])(?={_CLOSE}(?:[.,:;!](?!\w)|$|\r?\n)|[)\]*]| (?:because|since|as|is|-) ))"
_ALONE = rf"(?!{_CLOSE}(?:,|/|,? or|,? and){_OPEN}[A-Z]\b)"
_STATED = re.compile(
    rf"(?i:(?:answer|correct (?:option|choice))[*_\"]*(?: is| would be)?[*_]*\s?[:=-]?|\\boxed\{{(?:\\text\w*)?)"
    rf"{_OPEN}(?i:option |choice )?{_OPEN}(?<![A-Za-z]){_LETTER}{_ALONE}"
)
_LEADING = re.compile(
    rf"^{_OPEN}(?i:option |choice )?([A-Za-z]){_ALONE}{_CLOSE}(?:[.):\]](?!\w)| - |$| is correct)",
    re.MULTILINE,
)


class ChoiceOptions(ExpectedOptions, kw_only=True):
    choices: str = "choices"


class Choice(AgainstExpected):
    Options = ChoiceOptions

    def reference(self, sample: dict[str, Any]) -> tuple[str, list[str]]:
        """The right letter, and the texts of the choices if the row has them."""
        expected = super().reference(sample)
        try:
            listed = parse(lookup(sample, self.options.choices))
        except (KeyError, ValueError):
            listed = []
        choices = [normal(choice, True) for choice in listed] if isinstance(listed, list) else []
        letters, text = ascii_uppercase[: len(choices) or 26], normal(expected, True)
        if len(letter := text.strip("().").upper()) == 1 and letter in letters:
            return letter, choices
        by_text = letters[choices.index(text)] if text in choices[:26] else None
        by_index = letters[int(text)] if text.isdecimal() and int(text) < len(letters) else None
        if by_text and by_index and by_text != by_index and isinstance(expected, str):
            raise ValueError(
                f"the expected {text!r} may be the text of {by_text} or the index of {by_index}. Write the letter"
            )
        if found := by_index or by_text:
            return found, choices
        raise ValueError(
            f"the expected {brief(expected)} is not a choice's letter, its text, or its index from 0"
        )

    async def grade(self, bundle: Bundle, reference: tuple[str, list[str]], ask: Ask) -> Verdict:
        right, choices = reference
        picked = _picked(as_text(bundle.output).strip(), choices)
        return verdict(picked == right, f"picked {picked or 'no single choice'}, expected {right}")


def _picked(output: str, choices: list[str]) -> str | None:
    if stated := _STATED.findall(output):
        return "".join(stated[-1]).upper()
    if leading := {letter.upper() for letter in _LEADING.findall(output)}:
        return leading.pop() if len(leading) == 1 else None  # several mean that it listed the choices
    text = normal(output, True).rstrip(".")
    named = [
        letter for letter, choice in zip(ascii_uppercase, choices, strict=False) if choice.rstrip(".") == text
    ]
    return named[0] if len(named) == 1 else None
