"""Which model a name stands for: by the eval file's `models`, or by `-m`."""

from typing import Any

_ITS_OWN = ("label", "price", "retry_safe", "model")
_ITS_PROVIDERS = ("base_url", "api", "api_key", "api_key_env", "headers")


def _entry(value: Any) -> Any:
    return {"model": value} if isinstance(value, str) else value


def _resolved(value: Any, aliases: dict[str, Any], labelled: bool = False) -> Any:
    entry = _entry(value)
    name = entry.get("model") if isinstance(entry, dict) else None
    if not isinstance(name, str) or not isinstance(meant := _entry(aliases.get(name)), dict):
        return value
    merged = {"label": name} | meant | {key: item for key, item in entry.items() if key != "model"}
    if isinstance(meant.get("params"), dict) and isinstance(entry.get("params"), dict):
        merged["params"] = meant["params"] | entry["params"]
    return {"model": merged.get("model")} | {
        k: item for k, item in merged.items() if labelled or k != "label"
    }


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def resolve(document: dict[str, Any], models: list[str]) -> dict[str, Any]:
    """The eval file with no alias left in it, and with `models` as its targets if there are any."""
    aliases = document["models"] if isinstance(document.get("models"), dict) else {}
    targets = [_resolved(entry, aliases, labelled=True) for entry in _listed(document.get("targets"))]
    if models:
        targets = [entry for model in models for entry in _swapped(model, targets, aliases)]
    graders = [_with_judges(entry, aliases) for entry in _listed(document.get("graders"))]
    return {key: item for key, item in document.items() if key != "models" or not aliases} | {
        "targets": targets,
        "graders": graders,
    }


def _with_judges(grader: Any, aliases: dict[str, Any]) -> Any:
    if not isinstance(grader, dict) or "judge" not in grader:
        return grader
    under = grader["judge"] if isinstance(grader["judge"], dict) else {"rubric": grader["judge"]}
    judge = _resolved(under | {key: item for key, item in grader.items() if key != "judge"}, aliases)
    if isinstance(judge.get("panel"), list):
        judge["panel"] = [_entry(_resolved(member, aliases)) for member in judge["panel"]]
    return {"judge": judge}


def _swapped(model: str, targets: list[Any], aliases: dict[str, Any]) -> list[Any]:
    """A model that the file names keeps its entry. Another takes the first model's parameters; and its
    address and key only if the provider is the same, so that no key goes astray."""
    entries = [entry for entry in map(_entry, targets) if isinstance(entry, dict)]
    if named := [entry for entry in entries if model in (entry.get("model"), entry.get("label"))]:
        return named
    if model in aliases:
        return [_resolved(model, aliases, labelled=True)]
    entries = [entry for entry in entries if isinstance(entry.get("model"), str)]
    kin = [entry for entry in entries if entry["model"].partition("/")[0] == model.partition("/")[0]]
    left_out = _ITS_OWN if kin else _ITS_OWN + _ITS_PROVIDERS
    return [
        {"model": model} | {k: item for k, item in (kin or entries or [{}])[0].items() if k not in left_out}
    ]
