"""JSON values in answers."""

import re
from typing import Any

import msgspec

_FENCED = re.compile(r"```([\w+#-]*+)(.*?)```", re.DOTALL)


def parse(output: Any) -> Any:
    """The value that an output is, or that its last JSON or unmarked code block holds. Raises ValueError."""
    if not isinstance(output, str):
        return output
    try:
        try:
            return msgspec.json.decode(output)
        except msgspec.DecodeError:
            blocks = [code for language, code in _FENCED.findall(output) if language.lower() in ("", "json")]
            if not blocks:
                raise
            return msgspec.json.decode(blocks[-1])
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def same(left: Any, right: Any) -> bool:
    """Equality as JSON has it: 1 is 1.0, and is not true."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(item, right[key]) for key, item in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)
