"""What an experiment must achieve."""

from onceval.core.options import Options, Share


class Gate(Options, kw_only=True):
    min_pass_rate: Share
