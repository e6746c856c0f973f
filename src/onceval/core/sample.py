"""What users' functions are given, and may give back."""

from dataclasses import dataclass
from typing import Any


class Sample(dict[str, Any]):
    """A dataset row: `sample["topic"]` or `sample.topic`. It also has `input` and `expected`, if mapped."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the sample has no column {name!r}") from None


@dataclass(frozen=True)
class Score:
    """A grader's verdict. Without `passed` the threshold decides; with neither field it is uncertain."""

    value: float | None = None
    passed: bool | None = None
    reason: str = ""
