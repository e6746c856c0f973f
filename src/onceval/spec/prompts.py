"""What a target is shown of a sample."""

from typing import Any

from onceval.core.identity import identify
from onceval.core.templates import Template
from onceval.spec.reading import Reader


class Prompt:
    def __init__(self, name: str, source: str | None) -> None:
        self.name = name
        self.fingerprint = identify(source).hex()
        self._template = None if source is None else Template(source)
        self.columns = self._template.names if self._template else {"input"}

    def render(self, sample: dict[str, Any]) -> Any:
        """None if the sample has no input and there is no template."""
        return self._template.render(sample) if self._template else sample.get("input")


def read_prompts(source: str | None, reader: Reader) -> list[Prompt]:
    try:
        prompt = Prompt("", source)
    except ValueError as error:
        reader.complain(("prompt",), error)
        return []
    if not prompt.columns:
        reader.complain(
            ("prompt",), "the prompt uses no column, so all samples would look alike. Add {{ input }}"
        )
    return [prompt]
