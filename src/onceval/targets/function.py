"""A Python function, sync or async."""

import inspect
import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from onceval.core.dispatch import QUOTA, RATE_LIMITED, Blame, Bundle, Fault, Raw
from onceval.core.errors import InfrastructureError
from onceval.core.options import Project
from onceval.core.sample import Sample
from onceval.targets.base import PricedOptions, PricedTarget
from onceval.targets.context import Context
from onceval.workspace.functions import Function, Returned, call, describe
from onceval.workspace.reads import Reads
from onceval.workspace.sources import Sources, listed

_SDKS = {"openai", "anthropic", "litellm", "groq", "together", "cohere", "mistralai", "google"}


class FunctionOptions(PricedOptions, kw_only=True):
    python: str
    params: dict[str, Any] = msgspec.field(default_factory=dict)
    sources: list[str] | None = None


class FunctionTarget(PricedTarget):
    Options = FunctionOptions
    in_process = True

    def __init__(self, options: FunctionOptions, project: Project) -> None:
        super().__init__(options)
        function = Function(options.python, project)
        files = function.sources() if options.sources is None else listed(options.sources, project.folder)
        self._project = project
        self._sources = Sources(files)
        if options.sources is None:
            self.reads = Reads(project.folder, {*files.values(), *project.not_sources})
        self._watching = self.reads.watching if self.reads else nullcontext
        with self._watching():
            loaded = function.load()
        self._coroutine = inspect.iscoroutinefunction(loaded)
        self._function = partial(loaded, **options.params)
        self._extras = _extras(self._function, function.name)
        self.label = self.endpoint = options.python
        self.identity = {
            "function": options.python.replace(f"{project.folder}/", ""),
            "params": options.params,
            "files": self._sources.digests,
            "timeout": self.timeout,
            "target_calls": project.target_calls if "ctx" in self._extras.values() else None,
        }

    def request(self, prompt: Any, sample: dict[str, Any]) -> list[Any]:
        return [prompt, sample] if "sample" in self._extras.values() else [prompt]

    def changed(self) -> Path | None:
        return self._sources.changed() or (self.reads.sources.changed() if self.reads else None)

    async def send(self, request: list[Any], dispatch: str) -> Raw:
        # A copy, so that what the function changes reaches neither its graders nor its next repeat.
        prompt, *sample = msgspec.json.decode(msgspec.json.encode(request))
        context = Context(dispatch, self._project.target_calls)
        given = {"ctx": context, "sample": Sample(*sample)}
        bound = partial(self._function, prompt, **{name: given[kind] for name, kind in self._extras.items()})
        with self._watching():
            returned = await call(bound, self.timeout, self._coroutine)
        if returned and returned.error:
            self._project.secrets.learn(os.environ)  # the function may have loaded its key just now
            if not context.over_limit and (fault := _infrastructure(returned.error)):
                return Raw(1, self._encode(fault))
        try:
            return Raw(0, self._encode(self._observe(returned, context)))
        except Exception as error:  # converting the output runs the user's code too
            detail = f"the output cannot be stored as JSON: {error}"
            return Raw(0, self._encode(Bundle(None, "invalid_json", True, detail, usd=context.usd)))

    def _observe(self, returned: Returned | None, context: Context) -> Bundle:
        bundle = Bundle(tool_calls=context.tool_calls, trace=context.trace, usd=context.usd)
        if context.over_limit:
            bundle.code, bundle.detail = "call_limit", f"passed its {self._project.target_calls} calls"
        elif returned is None:
            bundle.code, bundle.detail = "timeout", f"ended after {self.timeout:g} s"
        elif returned.error:
            bundle.code, bundle.detail = "exception", describe(returned.error)
        else:
            bundle.output = returned.value
        bundle.crashed = bool(bundle.code)
        return bundle

    def _encode(self, value: Bundle | Fault) -> bytes:
        plain = msgspec.to_builtins(value, enc_hook=_plain, str_keys=True)
        return msgspec.json.encode(self._project.secrets.clean(plain))

    def read(self, raw: Raw, at: float) -> Bundle | Fault:
        if raw.status:
            return msgspec.json.decode(raw.body, type=Fault)
        bundle = msgspec.json.decode(raw.body, type=Bundle)
        bundle.usd = self.usd if bundle.usd is None else bundle.usd
        return bundle


def _extras(function: Callable[..., Any], name: str) -> dict[str, str]:
    """Which parameters, after the input, are given the sample and which the context."""
    signature, extras = inspect.signature(function), {}
    for place, parameter in enumerate(list(signature.parameters.values())[1:]):
        if parameter.name in ("ctx", "context"):
            extras[parameter.name] = "ctx"
        elif parameter.name == "sample" or (
            place == 0
            and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            and parameter.default is parameter.empty
        ):
            extras[parameter.name] = "sample"
    try:
        signature.bind("", **extras)
    except TypeError as error:
        raise ValueError(f"{name} must take the input, and may take `sample` and `ctx`: {error}") from None
    return extras


def _plain(value: Any) -> Any:
    for method in ("model_dump", "tolist", "to_dict"):  # pydantic, NumPy, pandas
        if hasattr(value, method):
            return getattr(value, method)()
    for kind in (str, float, int):
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _infrastructure(error: BaseException) -> Fault | None:
    """The fault behind an exception, if it is not the target's own."""
    detail = describe(error, whole=False)[:500]
    if isinstance(error, InfrastructureError):
        return Fault(Blame.MAYBE_PAID if error.paid else Blame.UNPAID, str(error.code), detail)
    if type(error).__module__.partition(".")[0] in _SDKS:
        status = getattr(error, "status_code", None) or getattr(error, "code", None)
        if status in (401, 403) or "api_key" in detail:
            return Fault(Blame.RUN, "bad_key", detail)
        # This call was refused, but the function may have paid for others before it.
        if status == 402 or any(
            word in str(error) for word in ("insufficient_quota", "spend_limit", "credit balance")
        ):
            return Fault(Blame.MAYBE_PAID, QUOTA, detail)
        if status == 429:
            return Fault(Blame.MAYBE_PAID, RATE_LIMITED, detail)
        unreachable = any(word in type(error).__name__ for word in ("Connection", "Timeout"))
        if unreachable or (isinstance(status, int) and (status >= 500 or status == 408)):
            return Fault(Blame.MAYBE_PAID, "provider_error", detail)
    causes = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    return next(
        filter(None, (_infrastructure(cause) for cause in causes if cause and cause is not error)), None
    )
