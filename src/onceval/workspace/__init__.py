"""Running users' code: processes, Python functions, and the files that they depend on."""
