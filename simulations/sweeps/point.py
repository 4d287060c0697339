"""The model configuration at one point of a sweep."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from visattn.errors import VisattnError
from visattn.model.parameter_usage import ParameterUsage
from visattn.model.parameters import LearningParameters, Parameters
from visattn.simulations.sweeps.plan import DEFAULT_MODEL_OPTIONS

LEARNING_PARAMETER_NAMES = frozenset(LearningParameters().by_name())
# Only `Cortex.run_trials` simulates these areas. Each is also a group of parameters.
TIMED_TRIAL_AREAS = frozenset({"detection", "spatial_attention"})

_DEFAULT_PARAMETERS, _DEFAULT_LEARNING = Parameters(), LearningParameters()
_DEFAULT_VALUES = _DEFAULT_PARAMETERS.by_name()


class ModelKey(NamedTuple):
    """The settings that need a separate `Cortex`. Points with equal keys share its circuits."""

    learning: LearningParameters
    engine: str
    spiking: bool
    feedback: tuple[str, ...]


@dataclass(frozen=True)
class SweepPoint:
    """One model configuration.

    `changes` has the values for `Cortex.with_parameters`, including those of custom parameters.
    `unused` maps each specified name that has no effect at this point to the setting it requires.
    """

    engine: str
    spiking: bool
    feedback: tuple[str, ...]
    changes: dict[str, Any]
    parameters: Parameters
    learning: LearningParameters
    unused: dict[str, str]

    @classmethod
    def from_values(cls, values: dict[str, Any]) -> Self:
        """Build a point from its model options and parameter values, keyed by name."""
        spiking, feedback = values["spiking"], parse_feedback_names(values["feedback"])
        unused = {
            name: requirement
            for name in values
            if (requirement := _find_unmet_requirement(name, spiking, feedback))
        }
        overrides = {
            name: value
            for name, value in values.items()
            if name not in unused and name not in DEFAULT_MODEL_OPTIONS
        }
        learning = {
            name: overrides.pop(name) for name in LEARNING_PARAMETER_NAMES.intersection(overrides)
        }
        if "suppression" not in feedback:
            overrides["fefm.suppression"] = 0
        standard = {name: overrides[name] for name in overrides if name in Parameters.get_names()}
        parameters = _DEFAULT_PARAMETERS.updated(standard)
        has_source = not {"suppression", "none"}.issuperset(feedback)
        usage = ParameterUsage(parameters, "suppression" in feedback, has_source)
        unmet = {n: text for n, text in usage.find_unmet_requirements().items() if n in standard}
        if unmet:
            parameters = parameters.updated({name: _DEFAULT_VALUES[name] for name in unmet})
        return cls(
            engine=values["engine"],
            spiking=spiking,
            feedback=feedback,
            changes={name: value for name, value in overrides.items() if name not in unmet},
            parameters=parameters,
            learning=_DEFAULT_LEARNING.updated(learning) if learning else _DEFAULT_LEARNING,
            unused=unused | unmet,
        )

    @property
    def model_key(self) -> ModelKey:
        """The key of the `Cortex` from which this point's model is derived."""
        return ModelKey(self.learning, self.engine, self.spiking, self.feedback)

    @property
    def cpu_engine(self) -> str:
        """The engine that substitutes for `engine` on a machine that may have no GPU."""
        return {"cuda": "numba", "brian2cuda": "brian2cpp"}.get(self.engine, self.engine)

    @property
    def program_key(self) -> tuple[str, bool, bool, bool]:
        """The settings that select the equations, and so the compiled program."""
        return self.engine, self.spiking, self.is_noisy, self.parameters.hva.is_lateral

    @property
    def is_noisy(self) -> bool:
        """Whether the results depend on the seed."""
        return bool((self.parameters.spiking if self.spiking else self.parameters.rate).noise)


def parse_feedback_names(value: Any) -> tuple[str, ...]:
    """Return the feedback source names in a list or a comma-separated string."""
    names = value.split(",") if isinstance(value, str) else value
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise VisattnError(f"feedback must be source names or .py files, got {value!r}.")
    return tuple(name.strip() for name in names)


def _find_unmet_requirement(name: str, spiking: bool, feedback: tuple[str, ...]) -> str | None:
    """Return the setting without which parameter `name` has no effect, or None if it has one."""
    if name.startswith("spiking.") and not spiking:
        return "spiking = true"
    if name.startswith("rate.") and spiking:
        return "spiking = false"
    if name == "fefm.suppression" and "suppression" not in feedback:
        return '"suppression" in feedback'
    if name.partition(".")[0] in TIMED_TRIAL_AREAS:
        return "a timed trial, which only Cortex.run_trials runs"
    return None
