"""Shortening the start-up of commands."""

import sys
from importlib import import_module

# Brian2 imports these if it can: one to re-export it, and one for its own tests.
_UNUSED_MODULES = ("pylab", "pytest")


def preload_brian2() -> None:
    """Import Brian2 without pyplot, so that `from brian2 import *` has no plotting functions."""
    hidden_names = [name for name in _UNUSED_MODULES if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden_names))  # type: ignore[arg-type]
    try:
        import_module("brian2")
    finally:
        for name in hidden_names:
            del sys.modules[name]
