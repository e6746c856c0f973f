"""What is tested. One protocol, one file per kind."""

# `model` comes last, since other kinds may name a model too.
KINDS = {
    "python": "onceval.targets.function:FunctionTarget",
    "command": "onceval.targets.command:CommandTarget",
    "agent": "onceval.targets.agent:AgentTarget",
    "http": "onceval.targets.http:HttpTarget",
    "workflow": "onceval.targets.workflow.target:WorkflowTarget",
    "recorded": "onceval.targets.recorded:RecordedTarget",
    "model": "onceval.targets.model:ModelTarget",
}
