"""Checks a boundary module against the protocol, by dispatching one harmless step through it."""

import asyncio
import tempfile
import uuid
from collections.abc import AsyncIterator
from typing import Any

from onceval.targets.workflow.boundary.protocol import (
    PROTOCOL,
    BoundaryError,
    Module,
    Preflight,
    Probe,
    Reconciled,
    Result,
)

PATIENCE = 100  # looks at a job that is still running


async def conformance(module: Module, given: dict[str, Any]) -> list[dict[str, Any]]:
    """Each rule, and whether it holds. `given` overrides fields of the invocation."""
    rules: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as workspace:
        invocation: dict[str, Any] = {
            "dispatch_id": f"check-{uuid.uuid4().hex}",
            "step": "check",
            "kind": "command",
        }
        invocation |= {
            "provider": "",
            "model": "",
            "version": "",
            "env": {},
            "input": "",
            "workspace": workspace,
        }
        try:
            defaults = {"argv": ["echo", "ok"], "side_effect": "none", "timeout_s": 60, "max_usd": None}
            async for rule, holds in _rules(module, invocation | defaults | given):
                rules.append({"rule": rule, "holds": bool(holds)})
        except BoundaryError as error:
            rules.append(
                {"rule": f"the next operation gives a reply within the protocol ({error})", "holds": False}
            )
    return rules


async def _rules(module: Module, invocation: dict[str, Any]) -> AsyncIterator[tuple[str, object]]:
    async def reconcile(about: dict[str, Any]) -> Reconciled:
        for _ in range(PATIENCE):
            if (
                reply := await module.ask(Reconciled, "reconcile", about | {"workspace": None})
            ).finding != "running":
                break
            await asyncio.sleep(0.5)
        return reply

    probe = await module.ask(Probe, "probe")
    yield f"probe speaks protocol {PROTOCOL}", probe.protocol == PROTOCOL
    yield f"probe lists the kind {invocation['kind']}", invocation["kind"] in probe.kinds
    stranger = await reconcile(invocation | {"dispatch_id": f"check-{uuid.uuid4().hex}"})
    yield (
        "a dispatch that it has no record of is ambiguous, since a lost journal proves nothing",
        stranger.finding == "ambiguous",
    )
    for about, when in (
        (invocation | {"dispatch_id": "", "argv": None, "input": None, "workspace": None}, "run"),
        (invocation, "step"),
    ):
        preflight = await module.ask(Preflight, "preflight", about)
        yield (
            f"preflight before the {when} passes, and echoes provider, model and version",
            preflight.ok and not preflight.mismatch(about),
        )
    early = await reconcile(invocation)
    yield "preflight dispatches nothing", early.finding in ("proven_not_dispatched", "ambiguous")
    await module.ask(Preflight, "preflight", invocation)
    result = await module.ask(Result, "dispatch", invocation)
    yield "dispatch echoes dispatch_id, provider, model and version", not result.mismatch(invocation)
    after = await reconcile(invocation)
    yield (
        "reconcile then gives the same result as terminal",
        after.finding == "terminal" and after.result == result,
    )
    yield (
        "resume gives that result, and not a new one",
        await module.ask(Result, "resume", invocation) == result,
    )
    await module.ask(Preflight, "preflight", invocation)
    yield "a second preflight does not erase it", (await reconcile(invocation)).result == result
