"""A simulator of visual attention.

`__init__.pyi` lists the public names. Each is imported on first use, because Brian2 and Numba take
seconds to import.

Examples
--------
>>> memory = visattn.learn("views")
>>> run = visattn.Cortex(memory).search("left.png", "right.png", target="tape")
>>> run.saccade.recognised
'tape'
"""

import threading
from importlib import import_module

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Importing Brian2 installs a SIGINT handler, which fails outside the main thread, as in marimo.
if threading.current_thread() is not threading.main_thread():
    from unittest.mock import patch

    with patch("signal.signal"):
        import_module("brian2")
