"""Execute notebooks with this Python, each in an empty folder. With --store, write their new outputs back."""

import sys
import tempfile
from pathlib import Path

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

for path in [Path(word) for word in sys.argv[1:] if word != "--store"]:
    print(f"Executing {path}", flush=True)
    notebook = nbformat.read(path, as_version=4)
    # With no folders to search, "python3" is this Python, whatever kernels the user has registered.
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, manager, timeout=900, record_timing=False).execute(cwd=folder, cleanup_kc=True)
    if "--store" in sys.argv:
        nbformat.write(notebook, path)
