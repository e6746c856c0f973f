"""The eval file: its keys, and the targets, prompts and graders that it describes."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field

from onceval.core.errors import Mistake, Mistakes
from onceval.core.gate import Gate
from onceval.core.notes import Selection
from onceval.core.options import Count, Dollars, Duration, Options, Project, seconds
from onceval.core.plan import Slot
from onceval.core.secrets import Secrets
from onceval.spec.datasets import DatasetOptions, dataset_files
from onceval.spec.documents import read_document
from onceval.spec.parts import Graders, NamedTarget, read_targets
from onceval.spec.prompts import Prompt, read_prompts
from onceval.spec.reading import Reader
from onceval.targets.base import Target

MAX_CONCURRENCY = 10_000
Name = Annotated[str, Meta(min_length=1, max_length=200)]


class Budget(Options, kw_only=True):
    usd: Dollars | None = None
    judge_usd: Dollars | None = None
    repay_usd: Dollars = 0.0
    target_calls: Count | None = None
    wall_clock: Duration | None = None

    def __post_init__(self) -> None:
        if self.wall_clock is not None:
            seconds(self.wall_clock)


class Settings(Options, kw_only=True):
    name: Name = ""
    description: str = ""
    dataset: str | list[Any] | DatasetOptions | None = None
    prompt: str | None = None
    targets: list[Any] = field(default_factory=list)
    graders: list[Any] = field(default_factory=list)
    repeats: Annotated[int, Meta(ge=1, le=10_000)] = 1
    concurrency: Annotated[int, Meta(ge=1, le=MAX_CONCURRENCY)] = 16
    max_infra_attempts: Annotated[int, Meta(ge=1, le=100)] = 5
    outage_patience: Duration = "2m"
    budget: Budget | None = None
    gate: Gate | None = None


@dataclass
class Eval:
    """An eval file as far as it could be read. It is fit to run only once `mistakes.check()` has passed."""

    path: Path
    settings: Settings
    selection: Selection
    project: Project
    reader: Reader
    dataset: DatasetOptions | None
    prompts: list[Prompt]
    targets: list[NamedTarget]
    graders: Graders

    @property
    def mistakes(self) -> Mistakes:
        return self.reader.mistakes

    @property
    def budget(self) -> Budget:
        return self.settings.budget or Budget()

    @cached_property
    def arms(self) -> list[tuple[NamedTarget, int]]:
        return [(target, prompt) for target in self.targets for prompt in range(len(self.prompts))]

    def request(self, slot: Slot) -> tuple[Target, Any]:
        """A trial's target, and what it is sent."""
        named, prompt = self.arms[slot.arm]
        return named.target, named.target.request(slot.case.prompts[prompt], slot.case.sample)

    @property
    def labels(self) -> list[str]:
        names = [prompt.name for prompt in self.prompts]
        return [
            f"{target.label}/{names[prompt]}" if names[prompt] else target.label
            for target, prompt in self.arms
        ]


def eval_name(path: Path) -> str:
    """Only the name, so that results can be read whatever else is wrong with the file."""
    reader, value = _open(path)
    name = reader.expand(value.get("name"), ("name",))
    reader.mistakes.check()
    return path.stem if name is None else str(name)


def load(path: Path, selection: Selection, with_targets: bool = True) -> Eval:
    reader, value = _open(path)
    if not with_targets or selection.models:
        value = {**value, "targets": _swapped(value.get("targets"), selection.models) if with_targets else []}
    value = reader.expand(value)
    settings = Settings(**{"name": path.stem, **reader.fields(Settings, value, (), also=["$schema"])})
    examples = {"dataset": "data.jsonl", "graders": "[exact]"} | (
        {"targets": "[openai/MODEL]"} if with_targets else {}
    )
    for key, example in examples.items():
        if not value.get(key):
            reader.complain((key,), f"`{key}` is missing or empty. Write, for example, {key}: {example}")
    try:
        seconds(settings.outage_patience)
    except ValueError as error:
        reader.complain(("outage_patience",), error)

    folder = path.parent.resolve()
    dataset = _dataset(settings.dataset, reader)
    graders = Graders(settings.graders, reader)
    own = [folder / path.name, *(dataset_files(dataset, folder) if dataset else []), *graders.files(folder)]
    calls = settings.budget.target_calls if settings.budget else None
    project = Project(folder, Secrets(os.environ), calls, frozenset(file.resolve() for file in own))
    targets = read_targets(settings.targets, reader, project)
    graders.build(project)
    prompts = read_prompts(settings.prompt, reader)
    return Eval(path, settings, selection, project, reader, dataset, prompts, targets, graders)


def _open(path: Path) -> tuple[Reader, dict[str, Any]]:
    document = read_document(path, str(path))
    if not isinstance(document.value, dict):
        advice = "`onceval init` writes an example."
        raise Mistake(f"{path}:1: an eval file is a mapping with dataset, targets and graders. {advice}")
    return Reader(document), document.value


def _dataset(value: str | list[Any] | DatasetOptions | None, reader: Reader) -> DatasetOptions | None:
    if isinstance(value, str | list):
        key = "path" if isinstance(value, str) else "rows"
        return reader.options(DatasetOptions, {key: value}, ("dataset",)) if value else None
    return value


def _swapped(targets: Any, models: list[str]) -> list[Any]:
    """The targets for `-m`. A model that the file names keeps its entry. Another takes the first entry's
    parameters; and its address and key only if the provider is the same, so that no key goes astray."""
    listed = targets if isinstance(targets, list) else [targets]
    entries = [{"model": entry} if isinstance(entry, str) else entry for entry in listed]
    entries = [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get("model"), str)]
    swapped = []
    for model in models:
        named = [entry for entry in entries if model in (entry["model"], entry.get("label"))]
        kin = [entry for entry in entries if entry["model"].partition("/")[0] == model.partition("/")[0]]
        base = {
            k: v for k, v in (kin or entries or [{}])[0].items() if k not in ("label", "price", "retry_safe")
        }
        if not kin:
            base = {
                k: v
                for k, v in base.items()
                if k not in ("base_url", "api", "api_key", "api_key_env", "headers")
            }
        swapped += named or [{**base, "model": model}]
    return swapped
