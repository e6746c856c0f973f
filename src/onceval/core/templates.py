"""Templates over a sample's columns. A value is put in as it is, and never expanded itself."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from onceval.core.errors import suggest
from onceval.core.identity import as_text

if TYPE_CHECKING:
    from jinja2 import Environment


@cache
def _environment(escape: Callable[[str], str]) -> "Environment":
    from jinja2 import StrictUndefined, Undefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Columns(ImmutableSandboxedEnvironment):
        def getattr(self, obj: Any, attribute: str) -> Any:
            # `order.items` means the data, not the method of the same name.
            if isinstance(obj, dict) and attribute in obj:
                return obj[attribute]
            return super().getattr(obj, attribute)

    def finalize(value: Any) -> Any:
        if value is None:
            raise ValueError("a value is null in this row")
        return value if isinstance(value, Undefined) else escape(as_text(value))

    environment = Columns(undefined=StrictUndefined, finalize=finalize, keep_trailing_newline=True)
    # A template must give the same text each time, or its trials would be bought again.
    del environment.filters["random"]
    environment.globals = {"range": environment.globals["range"]}
    environment.filters["letter"] = lambda index: chr(ord("A") + int(index))
    environment.policies["json.dumps_kwargs"] = {"sort_keys": False, "ensure_ascii": False}
    return environment


class Template:
    """A text, or any JSON value with texts in it. Raises ValueError, saying what to mend."""

    def __init__(self, source: Any, typed: bool = False, escape: Callable[[str], str] = str) -> None:
        """With `typed`, a text that is one `{{ expression }}` gives that value and not its text."""
        self.source = source
        self.names: set[str] = set()
        self._typed, self._escape = typed, escape
        self._parts = {text: self._compile(text) for text in _texts(source) if "{{" in text or "{%" in text}

    def _compile(self, text: str) -> Any:
        from jinja2 import TemplateSyntaxError, meta

        environment = _environment(self._escape)
        try:
            self.names |= meta.find_undeclared_variables(environment.parse(text))
            if self._typed and text.startswith("{{") and text.endswith("}}") and text.count("{{") == 1:
                expression = environment.compile_expression(text[2:-2].strip("-"), undefined_to_none=False)
                return lambda values: _defined(expression(values))
            return environment.from_string(text).render
        except TemplateSyntaxError as error:
            hint = 'A column with spaces in its name is written row["its name"].'
            raise ValueError(f"bad template, in its line {error.lineno}: {error.message}. {hint}") from None

    def render(self, sample: dict[str, Any], **extra: Any) -> Any:
        if not self._parts:
            return self.source
        values = {"row": sample, **sample, **extra}
        for name in self.names:
            if name not in values:
                same = [column for column in sample if column.strip().casefold() == name.casefold()]
                if len(same) == 1:
                    values[name] = sample[same[0]]
        try:
            return self._fill(self.source, values)
        except Exception as error:
            if absent := sorted(self.names - values.keys()):
                raise ValueError(f"there is no column {absent[0]!r}. {suggest(absent[0], sample)}") from None
            raise ValueError(f"the template failed: {error}") from None

    def _fill(self, source: Any, values: dict[str, Any]) -> Any:
        if isinstance(source, str):
            return part(values) if (part := self._parts.get(source)) else source
        if isinstance(source, dict):
            return {key: self._fill(item, values) for key, item in source.items()}
        return [self._fill(item, values) for item in source] if isinstance(source, list) else source


def _defined(value: Any) -> Any:
    bool(value)  # an undefined name raises here
    return list(value) if isinstance(value, Iterator | tuple | range) else value


def _texts(source: Any) -> Iterator[str]:
    if isinstance(source, str):
        yield source
    elif isinstance(source, dict | list):
        for item in source.values() if isinstance(source, dict) else source:
            yield from _texts(item)
