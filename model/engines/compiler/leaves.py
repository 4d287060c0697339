"""The leaves of an expression graph: the values that a program reads."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from zlib import crc32

from visattn.populations.projection import Signal


@dataclass(frozen=True)
class ParameterReference:
    """A run-time value. An epoch's `constants[key]` overrides the `default`."""

    key: Hashable
    default: float = field(compare=False)


@dataclass(frozen=True)
class StepIndex:
    """The index of step `lag` of a pass, or its time `t` if `dt` is given."""

    lag: int
    dt: ParameterReference | None


@dataclass(frozen=True)
class RandomSample:
    """The `index`th uniform random number of each cell of an area, in step `lag` of a pass."""

    area_name: str
    index: int
    lag: int

    @property
    def stream(self) -> int:
        """The hash input that separates these numbers from the others of the same step."""
        return crc32(f"{self.area_name} {self.index}".encode())


@dataclass(frozen=True)
class StateLoad:
    """Each cell's value of a variable or constant signal, before the first step of a pass."""

    signal: Signal


@dataclass(frozen=True)
class DelayedSignal:
    """A signal at the end of step `lag` of a pass. The `lag` of a constant signal is None."""

    signal: Signal
    lag: int | None
