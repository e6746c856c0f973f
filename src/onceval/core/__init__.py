"""Types, identity and the decision tables. Nothing here does I/O."""
