"""The birth-death kernel, its moves, and the searches and diagnostics around it."""
