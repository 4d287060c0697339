"""Parameter sweeps, in local worker processes or on a Slurm cluster."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from visattn.simulations.sweeps.driver import cancel, collect, status, submit, sweep
    from visattn.simulations.sweeps.estimate import dry_run

__all__ = ["cancel", "collect", "dry_run", "status", "submit", "sweep"]

# Lazy imports: a Slurm job only supervises its workers, and need not load the model.
__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "driver": ["cancel", "collect", "status", "submit", "sweep"],
        "estimate": ["dry_run"],
    },
)
