"""The eval file's `sandbox` key."""

from onceval.workspace.sandbox import SandboxOptions


class SandboxSettings(SandboxOptions, kw_only=True):
    image: str = ""  # for the rows that name none
    dockerfile: str = ""
    setup_network: bool = False
