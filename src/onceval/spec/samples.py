"""A dataset's samples, with `input` and `expected` made from templates where the eval file gives them so."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onceval.core.templates import Template
from onceval.spec.datasets import DatasetOptions, read_samples
from onceval.spec.datasets.text import Place
from onceval.spec.reading import Reader

Samples = Iterator[tuple[str, dict[str, Any]]]  # each with its file and line


def dataset_options(
    value: str | list[Any] | DatasetOptions | None, place: Place, reader: Reader
) -> DatasetOptions | None:
    if isinstance(value, str | list):
        return (
            reader.options(DatasetOptions, {"path" if isinstance(value, str) else "rows": value}, place)
            if value
            else None
        )
    return value


def samples(options: DatasetOptions, folder: Path, place: Place, reader: Reader) -> Samples:
    templates = {}
    for field in ("input", "expected"):
        if "{{" in (source := getattr(options, field) or ""):
            try:
                templates[field] = Template(source, typed=True)
            except ValueError as error:
                reader.complain((*place, field), error)
                return
    for where, sample in read_samples(options, folder, reader.mistakes, reader.where(place), templates):
        try:
            yield (
                where,
                sample | {f: template.render(sample) for f, template in templates.items()}
                if templates
                else sample,
            )
        except ValueError as error:
            reader.mistakes.add(where, error)
