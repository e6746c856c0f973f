"""Model providers over plain HTTP: wire formats, error classes and prices."""
