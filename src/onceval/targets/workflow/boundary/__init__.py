"""The boundary: the one module through which a step is dispatched, and which can say what became of it.

Each is a Sender that stands in front of a step's work: `default` performs it under a journal, and `pinned`
hands it to a module of the user's.
"""
