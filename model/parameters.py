"""Every parameter, with its unit, range and default. Each has a name such as `fefm.tau`."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.fields import FieldInfo

from visattn.errors import VisattnError, make_unknown_name_error

MIN_STEP_MS = 0.001


def _convert_to_unit(unit: str, quantity_name: str, value: Any) -> Any:
    """Accept `70`, `"70 ms"` and Brian2's `70 * ms`, which as a plain number is in seconds."""
    if isinstance(value, str):
        return value.strip().removesuffix(unit).strip()
    if hasattr(value, "dim"):
        import brian2

        if not brian2.have_same_dimensions(value, getattr(brian2, unit)):
            raise ValueError(f"it should be a {quantity_name}")
        return round(float(value / getattr(brian2, unit)), 9)
    return value


def _parse_list(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip("[]() ").split(",")
    return [value] if isinstance(value, int | float) else value


Milliseconds = Annotated[
    float, BeforeValidator(lambda value: _convert_to_unit("ms", "time", value))
]
Hertz = Annotated[float, BeforeValidator(lambda value: _convert_to_unit("Hz", "rate", value))]
Scales = Annotated[tuple[Annotated[float, Field(ge=0.5, le=2)], ...], BeforeValidator(_parse_list)]


def declare_number(
    default: float, low: float, high: float, description: str, unit: str = ""
) -> Any:
    """Declare a parameter with its range."""
    return Field(
        default, ge=low, le=high, description=description, json_schema_extra={"unit": unit}
    )


def _declare_tau(default: float) -> Any:
    return declare_number(default, 0.1, 1000, "Time constant", "ms")


class Group(BaseModel):
    """Frozen, range-checked values that reject unknown names."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class V1(Group):
    orientations: int = declare_number(4, 2, 16, "Preferred orientations")
    wavelength: float = declare_number(5, 3, 24, "Wavelength of the Gabor filters", "px")
    half_saturation: float = declare_number(
        0.004, 0.001, 10, "Edge amplitude that gives half the response"
    )
    surround: float = declare_number(0.9, 0, 1, "Suppression by the same orientation nearby")
    contrast: float = declare_number(0.33, 0, 5, "Weight of the local contrast of luminance")
    texture: float = declare_number(0.3, 0, 5, "Weight of the local contrast of edge energy")
    luminance: float = declare_number(0.5, 0, 5, "Weight of luminance itself")
    colour: float = declare_number(1.2, 0, 5, "Weight of the two colour-opponent planes")


class Learning(Group):
    trace: float = declare_number(
        0.3, 0, 0.99, "Share of a cell's trace that lasts to the next picture"
    )
    vigilance: float = declare_number(
        0.9, 0, 1, "A picture that no cell fits this well recruits one"
    )
    max_cells: int = declare_number(
        32, 1, 256, "Maximum number of cells that one sequence may recruit"
    )
    epochs: int = declare_number(3, 1, 100, "Passes over the sequences")
    shuffle: Literal["no", "within", "across"] = Field(
        default="no",
        description="Control: shuffle within each sequence, or across all",
    )


class SceneParameters(Group):
    size: float = declare_number(
        0, 0, 100, "Approximate size of objects over their learned size; 0 searches all sizes"
    )
    matching: Literal["poses", "dense"] = Field(
        default="poses",
        description="Each object at its own scale and rotation, or upright views at every cell",
    )


class Disparity(Group):
    limit: int = declare_number(16, 4, 128, "Largest preferred disparity, either way", "px")
    wavelength: float = declare_number(6, 3, 24, "Wavelength of the binocular Gabor filters", "px")


class ObjectMemory(Group):
    tau: Milliseconds = _declare_tau(10)
    recurrence: float = declare_number(4, 0, 50, "Self-excitation; 0 forgets a cue when it ends")
    trace_tau: Milliseconds = declare_number(30, 10, 1000, "Time constant of that synapse", "ms")
    trace_threshold: float = declare_number(0.25, 0, 1, "Trace above which a cell excites itself")


class SpatialAttention(Group):
    tau: Milliseconds = _declare_tau(10)
    decay_tau: Milliseconds = declare_number(
        300, 10, 100_000, "Time constant of the decay after a location cue", "ms"
    )


class Recognition(Group):
    tau: Milliseconds = _declare_tau(10)
    min_rate: float = declare_number(0.001, 1e-6, 10, "Rate of HVA-e that opens the gate fully")


class Detection(Group):
    tau: Milliseconds = _declare_tau(50)
    threshold: float = declare_number(0.5, 0.001, 100, "Rate that triggers the covert response")


class Hva(Group):
    scales: Scales = Field(
        default=(0.88, 1.0, 1.13),
        min_length=1,
        max_length=16,
        description="Sizes at which each view is matched, relative to the learned size",
    )
    reach: int = declare_number(1, 0, 4, "Neighbours on each side over which a cell pools", "cells")
    size_bias: float = declare_number(0.2, 0, 1, "Power of a view's area by which its drive grows")
    tau: Milliseconds = _declare_tau(10)
    depth_gain: float = declare_number(1, 0, 10, "Gain for a surface that stands out in depth")
    feature_gain: float = declare_number(6, 0, 50, "Gain for the target's views (signal 1a)")
    distractor_gain: float = declare_number(3, 0, 50, "Gain for the distractors' views (signal 1b)")
    spatial_gain: float = declare_number(
        1, 0, 50, "Gain at the location that FEFm selects (signal 4)"
    )
    spatial_suppression: float = declare_number(
        20, 0, 200, "Inhibition of other locations (signal 4)"
    )
    max_rate: float = declare_number(2, 0, 100, "Rate at which HVA-e saturates")
    half_saturation: float = declare_number(
        8, 0.01, 1000, "Excitation that gives half of that rate"
    )
    summation: float = declare_number(
        0, 0, 20, "Width over which HVA-e sums its excitation", "cells"
    )
    normalisation: float = declare_number(0, 0, 1000, "Weight of HVA-e's normalisation pool")
    pool_width: float = declare_number(4, 0.1, 20, "Width of that pool", "cells")

    @property
    def is_lateral(self) -> bool:
        """Whether HVA-e's cells are connected. If not, the circuit omits those terms."""
        return bool(self.summation or self.normalisation)


class Fefv(Group):
    tau: Milliseconds = _declare_tau(10)


class Fefm(Group):
    tau: Milliseconds = _declare_tau(65)
    sigma: float = declare_number(
        0.7, 0.1, 10, "Width of the Gaussian around each location", "cells"
    )
    excitation: float = declare_number(1, 0, 20, "Weight from FEFv-e (signal 3a)")
    suppression: float = declare_number(
        1, 0, 20, "Weight from FEFv-s (signal 3b); 0 is condition C2"
    )
    self_excitation: float = declare_number(3, 0, 20, "Weight from neighbours in FEFm")
    inhibition: float = declare_number(2.2, 0, 20, "Weight from FEFm's peak to all locations")
    initial_fixation: float = declare_number(
        1.2, 0, 20, "Inhibition by fixation when the scene appears"
    )
    release: Milliseconds = declare_number(
        250, 1, 10_000, "Time until fixation has faded to 0", "ms"
    )
    threshold: float = declare_number(0.8, 0.01, 100, "Rate that triggers the saccade")


class FeedbackParameters(Group):
    gain: float = declare_number(1, 0, 50, "Weight of an outside source's gain on HVA-e")
    inhibition: float = declare_number(1, 0, 20, "Weight of an outside source's inhibition of FEFm")


class Scan(Group):
    fixations: int = declare_number(1, 1, 1000, "Maximum number of fixations in one search")
    inhibition: float = declare_number(4, 0, 50, "Inhibition of FEFm at earlier landing positions")
    radius: float = declare_number(
        48, 6, 480, "Radius of the region that a fixation inhibits", "px"
    )
    least_fit: float = declare_number(
        0.15, 0, 2, "Minimum fit of the target at a candidate location"
    )
    doubt: float = declare_number(0.05, 0, 2, "Minimum difference in evidence for another saccade")


class RateParameters(Group):
    noise: float = declare_number(0, 0, 2, "Standard deviation of a rate cell whose response is 1")


class Spiking(Group):
    unit_rate: Hertz = declare_number(100, 1, 1000, "Firing rate that stands for a rate of 1", "Hz")
    tau: Milliseconds = declare_number(30, 0.1, 1000, "Time constant of the membrane", "ms")
    noise: float = declare_number(0.1, 0, 2, "Standard deviation of the potential, in thresholds")


class Readout(Group):
    presence: float = declare_number(
        0.41, 0, 2, "Minimum evidence for the decision that the target is present"
    )
    uncertainty: float = declare_number(
        0.04, 0.001, 1, "Evidence that multiplies the odds of the target's presence by e"
    )
    lead: float = declare_number(
        0.1, 0, 1, "Maximum that a lead over other objects adds to the evidence"
    )
    depth: float = declare_number(0.15, 0, 1, "Weight in the evidence of standing out in depth")
    recognition: float = declare_number(
        0.15, 0, 1, "Minimum response for an object to be recognised"
    )

    neighbours: float = declare_number(0.7, 0, 1, "Weight of cells next to the landing position")
    latency: Literal["step", "interpolated"] = Field(
        default="step", description="The end of the step, or the threshold crossing within it"
    )


class Timing(Group):
    dt: Milliseconds = declare_number(
        1, MIN_STEP_MS, 10, "Longest Euler step; fast dynamics divide it", "ms"
    )
    onset: Milliseconds = declare_number(
        50, 0, 10_000, "When the scene appears, after the cue", "ms"
    )
    duration: Milliseconds = declare_number(
        700, 1, 20_000, "Time from the scene's onset until a search ends", "ms"
    )
    record_every: Milliseconds = declare_number(
        1, 0.01, 20_000, "Time between recorded samples", "ms"
    )


class ParameterSet(Group):
    """Groups of parameters."""

    @classmethod
    def described(cls) -> Iterator[tuple[str, str, str, str]]:
        """Yield each parameter's name, default with its unit, allowed values and description."""
        for group, group_field in cls.model_fields.items():
            for name, field in type(group_field.default).model_fields.items():
                default = f"{str(field.default).strip('()').replace(' ', '')} {get_unit(field)}"
                yield (
                    f"{group}.{name}",
                    default.strip(),
                    _describe_range(field),
                    str(field.description),
                )

    @classmethod
    @cache
    def get_names(cls) -> frozenset[str]:
        """Return the name of every parameter."""
        return frozenset(cls().by_name())

    def updated(self, changes: "Mapping[str, Any] | Self | None") -> Self:
        """Return a copy with some values changed.

        Parameters
        ----------
        changes : mapping of str to value
            New values by name. A time is in ms, and may be `70`, `"70 ms"` or Brian2's `70 * ms`.

        Raises
        ------
        VisattnError
            If a name is unknown or a value is out of range.

        Examples
        --------
        >>> visattn.Parameters().updated({"fefm.tau": "70 ms"}).fefm.tau
        70.0
        """
        if isinstance(changes, ParameterSet):
            changes = changes.by_name()
        values: dict[str, Any] = dict(vars(self))  # only changed groups are validated again
        for name, value in (changes or {}).items():
            self._check_name(name)
            group, key = name.split(".")
            if isinstance(values[group], Group):
                values[group] = dict(vars(values[group]))
            values[group][key] = value
        try:
            return self.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            cause = (
                problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            )
            if name := ".".join(map(str, problem["loc"][:2])):
                cause = f"{name} cannot be {problem['input']}: {cause}"
            raise VisattnError(f"{cause}.") from None

    def by_name(self) -> dict[str, Any]:
        """Return every value by its parameter's name, with times in ms.

        Examples
        --------
        >>> visattn.LearningParameters().by_name()["v1.orientations"]
        4
        """
        groups = self.model_dump().items()
        return {f"{group}.{key}": value for group, keys in groups for key, value in keys.items()}

    def _check_name(self, name: str) -> None:
        if name in self.get_names():
            return
        for other, purpose in ((Parameters, "searching"), (LearningParameters, "learning")):
            if name in other.get_names():
                raise VisattnError(
                    f"{name} is a parameter of {purpose}, and can only be set there."
                )
        raise make_unknown_name_error("parameter", name, self.by_name())


class LearningParameters(ParameterSet):
    """The parameters of V1 and learning. A memory stores them for every search with it."""

    v1: V1 = V1()
    learning: Learning = Learning()


# The parameters on which `Parameters.structural_values`, or the presence of noise, depends.
STRUCTURAL_NAMES = (
    "fefm.sigma",
    "hva.summation",
    "hva.normalisation",
    "hva.pool_width",
    "disparity.limit",
    "rate.noise",
)


class Parameters(ParameterSet):
    """The parameters of a simulation, as frozen and range-checked groups such as `fefm`."""

    scene: SceneParameters = SceneParameters()
    disparity: Disparity = Disparity()
    object_memory: ObjectMemory = ObjectMemory()
    spatial_attention: SpatialAttention = SpatialAttention()
    hva: Hva = Hva()
    fefv: Fefv = Fefv()
    fefm: Fefm = Fefm()
    feedback: FeedbackParameters = FeedbackParameters()
    scan: Scan = Scan()
    rate: RateParameters = RateParameters()
    spiking: Spiking = Spiking()
    recognition: Recognition = Recognition()
    detection: Detection = Detection()
    readout: Readout = Readout()
    timing: Timing = Timing()

    @property
    def structural_values(self) -> tuple[Any, ...]:
        """The values that, with the step, shape a circuit. Any other is data of a trial."""
        hva = self.hva
        lateral = (hva.summation, hva.pool_width) if hva.is_lateral else None
        return self.fefm.sigma, lateral, self.disparity.limit

    def check_cell_type(self, spiking: bool) -> None:
        """Reject changes to the cell type that is not in use, since they would have no effect."""
        if spiking and self.rate != RateParameters():
            raise VisattnError("rate.noise is for rate cells. Spiking cells have spiking.noise.")
        if not spiking and self.spiking != Spiking():
            raise VisattnError("Parameters of spiking need --spiking (spiking=True in Python).")

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        timing = self.timing
        if timing.duration < timing.dt:
            raise ValueError(
                f"timing.duration ({timing.duration:g} ms) is shorter than "
                f"timing.dt ({timing.dt:g} ms)"
            )
        return self


def get_unit(field: FieldInfo) -> str:
    """Return a parameter's unit, which is empty if it is dimensionless."""
    extra = field.json_schema_extra
    return str(extra["unit"]) if isinstance(extra, dict) else ""


def _describe_range(field: FieldInfo) -> str:
    if field.annotation in (int, float):
        low, high = field.metadata[0].ge, field.metadata[1].le
        return f"{low:g} to {high:g}"
    return (
        "a list, 0.5 to 2"
        if isinstance(field.default, tuple)
        else ", ".join(get_args(field.annotation))
    )


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Parse texts such as `fefm.tau=70` into names and values."""
    changes: dict[str, str] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise VisattnError(f"{assignment!r} is not NAME=VALUE, as in fefm.tau=70.")
        name, value = name.strip(), value.strip()
        if changes.setdefault(name, value) != value:
            raise VisattnError(f"{name} is set twice, to {changes[name]} and to {value}.")
    return changes
