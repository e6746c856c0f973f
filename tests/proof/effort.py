"""How hard the proofs try: quick by default, and in full under `make proof`."""

import os


def effort(quick, long):
    return long if os.environ.get("ONCEVAL_PROOF") == "long" else quick
