"""Keeps credentials out of everything that is stored or shown."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

MASK = "[secret]"
_NAME = re.compile(
    r"(?i)(?:^|[_-])(?:(?:api|access)?key|token|secret|passw(?:or)?d|credentials?|auth(?:orization)?|cookie)"
    r"(?:$|[_-])"
)
_SURE = re.compile(r"(?i)(?:api_?key|access_?key|private_?key|token|secret|secret_?key|passw(?:or)?d)$")


def surely_secret(name: str) -> bool:
    """`SORT_KEY` or `AUTH_METHOD` may be a setting; `OPENAI_API_KEY` is not."""
    return _SURE.search(name) is not None


def names_a_secret(name: str) -> bool:
    """Whether a variable, header or query parameter of this name holds a credential."""
    return _NAME.search(name) is not None


class Secrets:
    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self.spellings: list[bytes] = []
        self.learn(environment or {})

    def learn(self, named: Mapping[str, str]) -> None:
        for name, value in named.items():
            keylike = names_a_secret(name) and len(value) >= 16 and re.search(r"\d", value)
            if surely_secret(name) or (keylike and not value.startswith(("/", "~/", "./", "http"))):
                self.add(value)

    def add(self, value: str) -> None:
        value = re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip())
        # Masking a placeholder such as "password" or "12345678" would alter honest answers.
        if len(value) < 8 or (len(value) < 16 and (value.isalpha() or value.isdigit())):
            return
        escaped = json.dumps(value)[1:-1]
        forms = {value, escaped, escaped.replace("/", "\\/"), quote(value, safe="", errors="replace")}
        known = {*self.spellings, *(form.encode(errors="replace") for form in forms)}
        self.spellings = sorted(known, key=lambda form: (-len(form), form))

    def scrub(self, data: bytes) -> bytes:
        for spelling in self.spellings:
            if spelling in data:
                data = data.replace(spelling, MASK.encode())
        return data

    def clean(self, value: Any) -> Any:
        """A copy of a text or a JSON value with every secret masked."""
        if isinstance(value, str):
            return self.scrub(value.encode(errors="backslashreplace")).decode()
        if isinstance(value, dict):
            return {self.clean(key): self.clean(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.clean(item) for item in value]
        return value
