"""Runs one operation of a boundary, in a process of its own. The source comes on stdin, with the request,
so what runs is exactly what was verified. This file uses nothing of onceval."""

import base64
import json
import os
import sys
import types


def main() -> None:
    job = json.load(sys.stdin)
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # so that nothing it prints can pass for its reply
    module = sys.modules["boundary"] = types.ModuleType("boundary")
    exec(compile(base64.b64decode(job["source"]), job["name"], "exec"), vars(module))
    with reply:
        json.dump(getattr(module, job["operation"])(*job["arguments"]), reply, allow_nan=False)


if __name__ == "__main__":
    main()
