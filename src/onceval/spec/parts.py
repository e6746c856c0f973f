"""Builds the targets and graders that an eval file lists."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from onceval import graders, targets
from onceval.core.errors import suggest
from onceval.core.identity import identify
from onceval.core.options import Options, Project
from onceval.core.plan import Column
from onceval.graders.base import Grader
from onceval.spec.datasets.text import Place
from onceval.spec.reading import Reader, load_kind
from onceval.targets.base import Target


class TargetKeys(Options, kw_only=True):
    """What every kind of target takes."""

    label: str = ""
    version: str = ""


class GraderKeys(Options, kw_only=True):
    name: str = ""
    required: bool = True


class NamedTarget(NamedTuple):
    target: Target
    label: str
    identity: dict[str, Any]
    fingerprint: str
    where: str


class NamedGrader(NamedTuple):
    grader: Grader
    name: str
    required: bool
    fingerprint: str
    where: str


class _Entry(NamedTuple):
    kind: str
    maker: Any
    options: Options
    keys: Any
    place: Place


def _entry(
    kind: str, maker: Any, value: dict[str, Any], keys: type[Options], place: Place, reader: Reader
) -> _Entry | None:
    common = reader.options(keys, {key: value[key] for key in keys.__struct_fields__ if key in value}, place)
    options = reader.options(maker.Options, value, place, also=keys.__struct_fields__)
    return _Entry(kind, maker, options, common, place) if options is not None and common is not None else None


def _kind(value: Any, kinds: dict[str, str], what: str, place: Place, reader: Reader) -> str | None:
    names = list(value) if isinstance(value, dict) else [value]
    if kind := next((kind for kind in kinds if kind in names), None):
        return kind
    first = next((name for name in names if name not in ("label", "version", "name", "required")), "")
    reader.complain(place, f"unknown kind of {what} {first!r}. {suggest(first, kinds)}")
    return None


def _identity(kind: str, parts: dict[str, Any], project: Project) -> dict[str, Any]:
    """Without empty parts, so that a later release can add an option and keep old fingerprints."""
    return dict(
        project.secrets.clean({"kind": kind} | {k: v for k, v in parts.items() if v not in (None, "", {})})
    )


def _distinct(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return distinct


def read_targets(values: list[Any], reader: Reader, project: Project) -> list[NamedTarget]:
    built: list[tuple[_Entry, Target]] = []
    for index, value in enumerate(values):
        place, value = ("targets", index), {"model": value} if isinstance(value, str) else value
        kind = _kind(value, targets.KINDS, "target", place, reader)
        if kind and (entry := _entry(kind, load_kind(targets.KINDS[kind]), value, TargetKeys, place, reader)):
            try:
                built.append((entry, entry.maker(entry.options, project)))
            except ValueError as error:
                reader.complain(place, error)
    named: list[NamedTarget] = []
    labels = _distinct([project.secrets.clean(entry.keys.label or target.label) for entry, target in built])
    for (entry, target), label in zip(built, labels, strict=True):
        identity = _identity(entry.kind, {**target.identity, "version": entry.keys.version}, project)
        fingerprint = identify(identity).hex()
        if twin := next((other for other in named if other.fingerprint == fingerprint), None):
            advice = "Use `repeats` for more answers, or give them different `version`s"
            reader.complain(entry.place, f"this target is the same as {twin.label} at {twin.where}. {advice}")
        elif entry.keys.label and label != entry.keys.label:
            reader.complain(entry.place, f"two targets have the label {entry.keys.label!r}")
        named.append(NamedTarget(target, label, identity, fingerprint, reader.where(entry.place)))
    return named


class Graders:
    """Read in two steps, since a target's sources leave out the graders' files."""

    def __init__(self, values: list[Any], reader: Reader) -> None:
        self._reader = reader
        entries = (self._read(value, ("graders", index)) for index, value in enumerate(values))
        self._entries = [entry for entry in entries if entry]
        self.listed: list[NamedGrader] = []

    def _read(self, value: Any, place: Place) -> _Entry | None:
        if not (kind := _kind(value, graders.KINDS, "grader", place, self._reader)):
            return None
        maker = load_kind(graders.KINDS[kind])
        # Options may stand under the kind or beside it, and a lone value is the main one.
        beside = dict(value) if isinstance(value, dict) else {}
        under = beside.pop(kind, None)
        if not isinstance(under, dict):
            under = {} if under is None else {maker.shorthand: under}
        return _entry(kind, maker, under | beside, GraderKeys, place, self._reader)

    def files(self, folder: Path) -> list[Path]:
        return [file for entry in self._entries for file in entry.maker.files(entry.options, folder)]

    def build(self, project: Project) -> None:
        defaults = (
            e.keys.name or str(getattr(e.options, "python", e.kind)).rpartition(":")[2] for e in self._entries
        )
        for entry, name in zip(self._entries, _distinct(list(defaults)), strict=True):
            try:
                grader = entry.maker(entry.options, project)
            except ValueError as error:
                self._reader.complain(entry.place, error)
                continue
            parts = {"options": msgspec.to_builtins(grader.identity), "version": grader.version}
            fingerprint = identify(_identity(entry.kind, parts, project)).hex()
            where = self._reader.where(entry.place)
            self.listed.append(NamedGrader(grader, name, entry.keys.required, fingerprint, where))
        if self._entries and not any(entry.keys.required for entry in self._entries):
            self._reader.complain(("graders",), "no grader is required, so every answer would pass")

    @property
    def columns(self) -> list[Column]:
        return [Column(named.name, named.fingerprint) for named in self.listed]
