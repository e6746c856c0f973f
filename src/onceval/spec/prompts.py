"""What a target is shown of a sample: a text, or messages with a system prompt, examples and images."""

from pathlib import Path
from typing import Any

from msgspec import structs

from onceval.core.errors import suggest
from onceval.core.fields import lookup
from onceval.core.identity import as_text, identify
from onceval.core.options import Count, Options
from onceval.core.templates import Template
from onceval.spec.datasets import DatasetOptions
from onceval.spec.datasets.text import Place
from onceval.spec.images import image_part
from onceval.spec.reading import Reader
from onceval.spec.samples import dataset_options, samples

Message = dict[str, Any]
ROLES = ("system", "developer", "user", "assistant", "tool")


class FewShot(Options, kw_only=True):
    dataset: str | list[Any] | DatasetOptions | None = None
    split: str | None = None  # of the eval's own hub dataset
    count: Count = 5
    by: str | None = None
    answer: str = "{{ expected }}"

    def __post_init__(self) -> None:
        if (self.dataset is None) == (self.split is None):
            raise ValueError("say where the examples come from: give `dataset`, or another `split`")


class PromptOptions(Options, kw_only=True):
    prompt: str | list[dict[str, Any]] | None = None
    system: str | None = None
    images: list[str] | None = None
    fewshot: FewShot | None = None


class Prompt:
    def __init__(self, name: str, options: PromptOptions, folder: Path) -> None:
        """Raises ValueError."""
        self.name, self._options, self._folder = name, options, folder
        source = (
            [_message(item) for item in options.prompt]
            if isinstance(options.prompt, list)
            else options.prompt
        )
        self.template = None if source is None else Template(source)
        self._system = Template(options.system) if options.system else None
        self._images = Template(options.images, typed=True) if options.images else None
        self._shots: dict[str, list[tuple[list[Message], Message]]] = {}
        self.fingerprint = identify(options).hex()
        self.columns = set().union(
            *(part.names for part in (self.template, self._system, self._images) if part)
        )
        if not self.template:
            self.columns.add("input")
        if not self.columns:
            raise ValueError("the prompt uses no column, so all samples would look alike. Add {{ input }}")

    def render(self, sample: dict[str, Any]) -> Any:
        """None if the sample has no input and there is no template. Raises ValueError."""
        body = self._body(sample)
        if body in (None, "") or not (self._system or self._options.fewshot):
            return body
        messages = _messages(body)
        system = [{"role": "system", "content": self._system.render(sample)}] if self._system else []
        while messages and messages[0].get("role") in ("system", "developer"):
            system.append(messages.pop(0))
        return [*system, *self._examples(sample, messages), *messages]

    def _body(self, sample: dict[str, Any]) -> Any:
        body = self.template.render(sample) if self.template else sample.get("input")
        if self._images:
            given = self._images.render(sample)
            sources = [
                source for item in given for source in (item if isinstance(item, list) else [item]) if source
            ]
            *earlier, last = _messages(body or "")
            content = (
                last["content"]
                if isinstance(last["content"], list)
                else [{"type": "text", "text": last["content"]}]
            )
            parts = [image_part(source, self._folder) for source in sources] + [
                p for p in content if p.get("text") != ""
            ]
            return [*earlier, {**last, "content": parts}] if sources else body
        return body

    def _group(self, sample: dict[str, Any]) -> str:
        by = self._options.fewshot and self._options.fewshot.by
        try:
            return as_text(lookup(sample, by)) if by else ""
        except KeyError:
            raise ValueError(
                f"there is no column {by!r} to choose examples by. {suggest(by, sample)}"
            ) from None

    def learn_examples(self, dataset: DatasetOptions | None, place: Place, reader: Reader) -> None:
        """Keeps the first few of each group: they stay the same when rows are added."""
        if (fewshot := self._options.fewshot) is None or dataset is None:
            return
        answer = Template(fewshot.answer)
        source = dataset_options(fewshot.dataset, place, reader) if fewshot.dataset else None
        if fewshot.split and not dataset.hub:
            raise ValueError(
                "`fewshot.split` goes with a hub dataset. Give the examples' file as `fewshot.dataset`"
            )
        if fewshot.split:
            source = structs.replace(dataset, split=fewshot.split)
        elif source and isinstance(fewshot.dataset, str):  # another file of the same kind
            source = structs.replace(source, input=dataset.input, expected=dataset.expected)
        for where, sample in samples(source, self._folder, place, reader) if source else ():
            try:
                # One spare, in case a sample is among its own examples.
                if len(shots := self._shots.setdefault(self._group(sample), [])) <= fewshot.count:
                    if (body := self._body(sample)) is None:
                        raise ValueError("this example has no `input`")
                    asked = [
                        message
                        for message in _messages(body)
                        if message["role"] not in ("system", "developer")
                    ]
                    shots.append((asked, {"role": "assistant", "content": answer.render(sample)}))
                elif not fewshot.by:
                    break
            except ValueError as error:
                reader.mistakes.add(where, f"fewshot: {error}")

    def _examples(self, sample: dict[str, Any], asked: list[Message]) -> list[Message]:
        if (fewshot := self._options.fewshot) is None:
            return []
        group = self._group(sample)
        shots = [shot for shot in self._shots.get(group, []) if shot[0] != asked][: fewshot.count]
        if len(shots) < fewshot.count:
            among = f" for {fewshot.by} {group!r}" if fewshot.by else ""
            raise ValueError(
                f"there are only {len(shots)} examples{among}. Add more, or lower `fewshot.count`"
            )
        return [message for question, answer in shots for message in (*question, answer)]


def _message(item: Message) -> Message:
    """`{user: TEXT}` is short for `{role: user, content: TEXT}`."""
    if len(item) == 1 and (role := next(iter(item))) in ROLES:
        item = {"role": role, "content": item[role]}
    if item.get("role") not in ROLES or not (
        isinstance(item.get("content"), str | list) or "tool_calls" in item
    ):
        raise ValueError(
            f"write each message as {{role: ROLE, content: TEXT}}, with a role among {', '.join(ROLES)}"
        )
    return item


def _messages(body: Any) -> list[Message]:
    listed = (
        isinstance(body, list)
        and body
        and all(isinstance(m, dict) and {"role", "content"} <= m.keys() for m in body)
    )
    return list(body) if listed else [{"role": "user", "content": as_text(body)}]


def read_prompts(
    shared: PromptOptions,
    variants: dict[str, str | list[dict[str, Any]] | PromptOptions],
    dataset: DatasetOptions | None,
    folder: Path,
    reader: Reader,
) -> list[Prompt]:
    """A variant takes what it does not set from the top of the file."""
    prompts: list[Prompt] = []
    for name, variant in variants.items() or [("", PromptOptions())]:
        own = structs.asdict(variant) if isinstance(variant, PromptOptions) else {"prompt": variant}
        options = structs.replace(shared, **{key: value for key, value in own.items() if value is not None})
        place: Place = ("prompts", name) if name else ("prompt",)
        try:
            prompt = Prompt(name, options, folder)
            prompt.learn_examples(
                dataset, (*place, "fewshot") if own.get("fewshot") else ("fewshot",), reader
            )
        except ValueError as error:
            reader.complain(place, error)
            continue
        if twin := next((other for other in prompts if other.fingerprint == prompt.fingerprint), None):
            reader.complain(
                place, f"this prompt is the same as {twin.name!r}. Use `repeats` for more answers"
            )
        prompts.append(prompt)
    return prompts
