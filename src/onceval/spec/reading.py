"""Turns the eval file's values into typed options, and finds every mistake in one pass."""

import os
import re
from collections.abc import Collection, Iterator
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import msgspec

from onceval.core.errors import Mistakes, suggest
from onceval.core.options import Options
from onceval.spec.datasets.text import Place
from onceval.spec.documents import Document

T = TypeVar("T", bound=Options)

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_WORDS = {"yes": True, "on": True, "no": False, "off": False}
_PLAIN = {
    "`int`": "a whole number",
    "`float`": "a number",
    "`str`": "a text",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a mapping",
    "`null`": "nothing",
}


class Reader:
    def __init__(self, document: Document) -> None:
        self.where = document.where
        self.mistakes = Mistakes()
        self._unset: set[Place] = set()

    def complain(self, place: Place, message: object) -> None:
        if place not in self._unset:  # one unset variable is one mistake
            self.mistakes.add(self.where(place), message)

    def expand(self, value: Any, place: Place = ()) -> Any:
        """Fills in `${VAR}` and `${VAR:-default}`, everywhere but in a dataset's rows."""
        if place[-2:] == ("dataset", "rows") or (place[-1:] == ("dataset",) and isinstance(value, list)):
            return value
        if isinstance(value, list):
            return [self.expand(item, (*place, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            value = dict(value)
            # A key is looked for only when something is to be sent.
            if (key := _VARIABLE.fullmatch(str(value.get("api_key")))) and not key[1] and key[3] is None:
                value["api_key_env"] = key[2]
                del value["api_key"]
            return {name: self.expand(item, (*place, name)) for name, item in value.items()}
        return (
            _VARIABLE.sub(lambda found: self._variable(found, place), value)
            if isinstance(value, str)
            else value
        )

    def _variable(self, found: re.Match[str], place: Place) -> str:
        escaped, name, default = found.groups()
        if escaped:
            return found[0][1:]
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            self.complain(
                place, f"the variable {name} is not set. Set it, or write $${{{name}}} to keep the text"
            )
            self._unset.add(place)
        return os.environ.get(name, found[0])

    def fields(
        self, kind: type[Options], value: Any, place: Place, also: Collection[str] = ()
    ) -> dict[str, Any]:
        """The fields that are right. `also` names keys that someone else reads."""
        known = {field.encode_name: field for field in msgspec.structs.fields(kind)}
        if not isinstance(value, dict):
            self.complain(place, f"expected a mapping with keys such as {', '.join(list(known)[:4])}")
            return {}
        right = {}
        for key, item in value.items():
            if key in known:
                before = self.mistakes.count
                typed = self._typed(known[key].type, item, (*place, key))
                if self.mistakes.count == before and (*place, key) not in self._unset:
                    right[known[key].name] = typed
            elif key not in also:
                self.complain((*place, key), f"unknown key {key!r}. {suggest(key, [*known, *also])}")
        for key, field in known.items():
            if field.required and key not in value:
                self.complain(place, f"`{key}` is missing")
        return right

    def options(self, kind: type[T], value: Any, place: Place, also: Collection[str] = ()) -> T | None:
        before = self.mistakes.count
        fields = self.fields(kind, value, place, also)
        if self.mistakes.count > before or any(unset[: len(place)] == place for unset in self._unset):
            return None
        try:
            return kind(**fields)
        except ValueError as error:
            self.complain(place, error)
            return None

    def _typed(self, kind: Any, value: Any, place: Place) -> Any:
        for member in _members(kind):
            origin, inner = get_origin(member), (get_args(member) or [None])[-1]
            if isinstance(value, dict) and _is_options(member):
                return self.options(member, value, place)
            if any(map(_is_options, _members(inner))):
                if origin is list and isinstance(value, list):
                    return [self._typed(inner, item, (*place, index)) for index, item in enumerate(value)]
                if origin is dict and isinstance(value, dict):
                    return {key: self._typed(inner, item, (*place, key)) for key, item in value.items()}
        errors = []
        for reading in _readings(value):
            try:
                return msgspec.convert(reading, kind, strict=False)
            except msgspec.ValidationError as error:
                errors.append(error)
        self.complain(place, f"`{place[-1]}`: {_plainly(errors[0])}")
        return None


def _readings(value: Any) -> Iterator[Any]:
    """The value, then what else its writer may have meant."""
    yield value
    if isinstance(value, str) and value.lower() in _WORDS:
        yield _WORDS[value.lower()]
    if isinstance(value, int | float) and not isinstance(value, bool):
        yield str(value)
    if isinstance(value, str | dict):
        yield [value]


def _members(kind: Any) -> list[Any]:
    if get_origin(kind) is Annotated:
        return _members(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        return [member for part in get_args(kind) for member in _members(part)]
    return [kind]


def _is_options(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Options)


def _plainly(error: Exception) -> str:
    text = re.sub(
        r"`(\w+(?: \| \w+)+)`",
        lambda m: " or ".join(f"`{k}`" for k in m[1].split(" | ") if k != "null"),
        str(error),
    )
    text = re.sub(r"`\w+`", lambda found: _PLAIN.get(found[0], found[0]), text)
    return text[0].lower() + text[1:].replace("`$", "`")
