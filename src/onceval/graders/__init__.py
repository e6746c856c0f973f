"""What judges an answer. One protocol, one file per kind."""

KINDS = {
    "exact": "onceval.graders.text:Exact",
    "contains": "onceval.graders.text:Contains",
    "regex": "onceval.graders.pattern:Pattern",
    "choice": "onceval.graders.choice:Choice",
    "number": "onceval.graders.number:Number",
    "json": "onceval.graders.structured:Json",
    "python": "onceval.graders.function:FunctionGrader",
}
