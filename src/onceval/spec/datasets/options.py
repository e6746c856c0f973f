"""The `dataset` key of an eval file."""

from pathlib import PurePath
from typing import Any, Literal

from onceval.core.options import Count, Options

FIELDS = ("id", "input", "expected", "tags", "graders")

_EXTENSIONS = {"ndjson": "jsonl", "yml": "yaml", "tab": "tsv", "pq": "parquet", "xlsm": "xlsx"}
_TEXT = ("jsonl", "json", "yaml", "csv", "tsv")
_FILES = (*_TEXT, "parquet", "xlsx")
_APPLIES_TO = {
    "format": _FILES,
    "encoding": _TEXT,
    "key": ("json", "yaml"),
    "delimiter": ("csv", "tsv"),
    "quotes": ("csv", "tsv"),
    "header_row": ("csv", "tsv", "xlsx"),
    "sheet": ("xlsx",),
    "config": ("hub",),
    "split": ("hub",),
    "revision": ("hub",),
}


class DatasetOptions(Options, kw_only=True):
    path: str | None = None
    hub: str | None = None
    rows: list[Any] | None = None

    # Each is a column or a dotted path. An empty text says that the dataset has no such field.
    id: str | None = None
    input: str | None = None
    expected: str | None = None
    tags: str | None = None
    graders: str | None = None

    format: Literal["jsonl", "json", "yaml", "csv", "tsv", "parquet", "xlsx"] | None = None
    encoding: str | None = None
    key: str | None = None
    delimiter: str | None = None
    quotes: bool | None = None
    header_row: Count | None = None
    sheet: str | int | None = None  # always a name, but YAML reads the name 2024 as a number

    config: str | None = None
    split: str | None = None
    revision: str | None = None

    repos: str | None = None  # for SWE-bench instances

    def __post_init__(self) -> None:
        if [self.path, self.hub, self.rows].count(None) != 2 or "" in (self.path, self.hub):
            raise ValueError("give exactly one of `path`, `hub` and `rows`")
        if "\0" in (self.path or self.hub or ""):
            raise ValueError("the dataset's name holds a NUL character")
        if self.delimiter in ("tab", r"\t"):
            self.delimiter = "\t"
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise ValueError('`delimiter` must be one character, such as ";", or the word tab')
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(f"unknown encoding {self.encoding!r}; write such as cp1252 or utf-16") from None
        for name, kinds in _APPLIES_TO.items():
            if getattr(self, name) is not None and self.kind and self.kind not in kinds:
                raise ValueError(f"`{name}` applies only to {', '.join(kinds)} datasets; remove it")

    @property
    def kind(self) -> str | None:
        """A file's format, or `hub`, or `rows`. None if a file's name does not tell."""
        if self.path is None:
            return "hub" if self.hub else "rows"
        extension = PurePath(self.path.lower().removesuffix(".gz")).suffix[1:]
        kind = self.format or _EXTENSIONS.get(extension, extension)
        return kind if kind in _FILES else None
