"""Reads a judge's reply. It gives the verdict that was meant, or none: never a guess, and never a quotation."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from onceval.core.dispatch import Bundle
from onceval.core.identity import as_text
from onceval.graders.base import Ungradable

LONGEST = 200_000
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_MARKER = re.compile(r"(?i)verdict\W{1,8}(pass|fail|uncertain|tie|a|b)(?:ed)?\b")
_LAST_LINE = re.compile(r"(?i)(?:\A|(?:\A|\n)[ *#]*(?:final )?verdict[ *]*:)[ *]*(\w+)[ *.]*\Z")
_SYNONYMS = {"passed": "pass", "failed": "fail", "true": "pass", "false": "fail"}


def _tidy(text: str) -> str:
    return _INVISIBLE.sub("", unicodedata.normalize("NFKC", text)).strip()


def _word(value: Any) -> str:
    word = _tidy(as_text(value)).lower()
    return _SYNONYMS.get(word, word)


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {key.strip().casefold(): value for key, value in pairs}
    if len(mapping) < len(pairs):
        raise ValueError("a key is given twice")
    return mapping


def _objects(text: str) -> Iterator[tuple[dict[str, Any], int, int]]:
    """The outermost JSON objects that hold a verdict, each with its start and end."""
    decode, end = json.JSONDecoder(object_pairs_hook=_mapping, strict=False).raw_decode, 0
    for opening in list(re.finditer(r'\{\s*"', text))[:1000]:
        if opening.start() >= end:
            try:
                found, end = decode(text, opening.start())
            except (ValueError, RecursionError):
                continue
            if "verdict" in found or "criteria" in found:
                yield found, opening.start(), end


def read_reply(
    reply: Bundle, criteria: list[str], allowed: Sequence[str], quotable: str
) -> tuple[dict[str, str], str]:
    """A word for each criterion, or for "verdict", and the reasoning. Raises Ungradable."""
    if reply.code not in ("", "invalid_json"):
        raise Ungradable(f"the judge's reply is unusable ({reply.code})")
    text = _THINKING.sub("", _tidy(as_text(reply.output)[-LONGEST:])).strip()
    found, reasoning = _as_json(text, _tidy(quotable)) or _as_line(text, _tidy(quotable))
    given = found.get("criteria") if criteria else found
    words = {}
    for name in criteria or ["verdict"]:
        value = given.get(name.strip().casefold()) if isinstance(given, dict) else None
        words[name] = _word(value.get("verdict") if isinstance(value, dict) else value)
        if words[name] not in allowed:
            raise Ungradable(
                f"the judge gave no readable verdict{f' on {name}' if criteria else ''}; `show` has its reply"
            )
    return words, reasoning


def _as_json(text: str, quotable: str) -> tuple[dict[str, Any], str] | None:
    """Its own object must be the only one, and close the reply."""
    planted = [found for found, _, _ in _objects(quotable)]
    own = [(found, start, end) for found, start, end in _objects(text) if found not in planted]
    if len(own) != 1:
        return None
    found, start, end = own[0]
    before = text[:start].removesuffix("```json\n").strip("` \n")
    # After prose or a brace, a bare verdict may be a reworded quotation, or part of a reply that was cut off.
    suspect = before and (
        before.count("{") > before.count("}") or (_MARKER.search(quotable) and "reasoning" not in found)
    )
    if suspect or text[end:].strip("` \n"):
        return None
    return found, as_text(found.get("reasoning") or found.get("reason") or before)


def _as_line(text: str, quotable: str) -> tuple[dict[str, Any], str]:
    """For a judge that ignores the format, and ends with `Verdict: pass`."""
    last = _LAST_LINE.search(text)
    word = _word(last[1]) if last else ""
    said, planted = ({_word(marked) for marked in _MARKER.findall(source)} for source in (text, quotable))
    if not last or said - {word} or word in planted or _word(quotable) == word:
        return {}, ""
    return {"verdict": word}, text[: last.start()].strip()
