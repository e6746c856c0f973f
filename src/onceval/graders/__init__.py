"""What judges an answer. One protocol, one file per kind."""

KINDS = {
    "exact": "onceval.graders.text:Exact",
    "contains": "onceval.graders.text:Contains",
    "regex": "onceval.graders.pattern:Pattern",
    "choice": "onceval.graders.choice:Choice",
    "number": "onceval.graders.number:Number",
    "json": "onceval.graders.structured:Json",
    "f1": "onceval.graders.similarity:F1",
    "edit_distance": "onceval.graders.similarity:EditDistance",
    "tool_called": "onceval.graders.tools:ToolCalled",
    "cost": "onceval.graders.limits:CostLimit",
    "latency": "onceval.graders.limits:LatencyLimit",
    "labels": "onceval.graders.labels:Labels",
    "judge": "onceval.graders.judge:Judge",
    "code": "onceval.graders.code:Code",
    "tests": "onceval.graders.tests:Tests",
    "command": "onceval.graders.command:CommandGrader",
    "python": "onceval.graders.function:FunctionGrader",
}

# A dataset may come from anywhere, so its rows can bring only graders that run no code and send nothing.
FOR_ROWS = frozenset(KINDS) - {"labels", "judge", "code", "tests", "command", "python"}
