"""A boundary that deploys through a job service, and asks that service after a crash."""

import json
import os
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

SERVICE = os.environ.get("JOB_SERVICE", "http://127.0.0.1:8750")
IDENTITY = {"provider": "", "model": "", "version": ""}  # a command step has none


def ask(method: str, job: str, body: bytes | None = None) -> dict:
    request = Request(f"{SERVICE}/{job}", body, method=method)
    with build_opener(ProxyHandler({})).open(request, timeout=30) as reply:
        return json.load(reply)


def result(invocation: dict, deployment: dict) -> dict:
    answer = {"status": "success", "output": deployment["output"], "cost_usd": 0}
    return {"dispatch_id": invocation["dispatch_id"], **IDENTITY, **answer}


def probe() -> dict:
    return {"protocol": 1, "kinds": ["command"]}


def preflight(invocation: dict) -> dict:
    # Announcing the job has no effect, and lets the service say later that it never came.
    ask("PUT" if invocation["dispatch_id"] else "GET", invocation["dispatch_id"])
    return {"ok": True, **IDENTITY}


def dispatch(invocation: dict) -> dict:
    page = Path(invocation["workspace"], invocation["argv"][-1])
    return result(
        invocation, ask("POST", invocation["dispatch_id"], page.read_bytes() if page.exists() else b"nothing")
    )


def reconcile(invocation: dict) -> dict:
    # A request may still be on its way, so only a job that has been withdrawn is proved not to have run.
    job = ask("DELETE", invocation["dispatch_id"])
    if job["deployments"]:
        return {"finding": "terminal", "result": result(invocation, job["deployments"][0])}
    return {"finding": "proven_not_dispatched" if job["known"] else "ambiguous"}


def resume(invocation: dict) -> dict:
    done = ask("GET", invocation["dispatch_id"])["deployments"]
    return result(invocation, done[0]) if done else dispatch(invocation)
