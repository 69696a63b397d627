"""NumPyro models, one to a file. Every prior lives here; copy a file and edit it to change one."""
