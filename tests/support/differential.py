"""Compares a compiled engine with `brian` on random areas, many of which share one compilation.

To run 1000 cases from seed 5000: `python tests/support/differential.py 5000 1000`.
"""

import random
import re
import sys
from collections import Counter

import numpy as np
from random_areas import CaseGenerator

from visattn import VisattnError
from visattn.model.circuit import Circuit
from visattn.model.code_checks import check_area
from visattn.model.engines import NumbaEngine, ReferenceEngine
from visattn.model.engines.request import STOP_EVENT, Epoch, SimulationRequest
from visattn.populations import patterns

BATCH_SIZE = 25
TOLERANCE = 1e-4  # relative to a variable's peak
SHAPES = [(2, 3, 7), (1, 2, 5), (5, 1, 1), (1, 1, 1)]
PATTERNS = [
    (),
    (),
    (patterns.MAX_OVER_FEATURES,),
    (patterns.SUM_OVER_FEATURES,),
    (patterns.Blur(1),),
    (patterns.MAX_OVER_SPACE,),
    (patterns.SUM_OVER_SPACE, patterns.MAX_OVER_FEATURES),
]


class Batch:
    """The cases of consecutive seeds in one circuit.

    `outcomes` has, by case, "equal float32", "equal float64", or a text that starts with
    "rejected" or "different".
    """

    def __init__(self, first_seed, case_count):
        self.rng = rng = random.Random(f"batch {first_seed}")
        dt_ms, self.shape = rng.choice([1, 0.5, 0.1, 0.3]), rng.choice(SHAPES)
        self.circuit, self.outcomes, self.cases = Circuit(dt_ms), {}, {}
        # A stop event disables time blocking, which compiles each area four times.
        events = {STOP_EVENT: "x > 1"} if rng.random() < 0.95 else {}
        self.circuit.add_area("sink", self.shape, "x : 1\ndrive : 1", events=events)
        for seed in range(first_seed, first_seed + case_count):
            case = CaseGenerator(seed, dt_ms).generate_case()
            self.cases[case.name] = case
            try:
                check_area(case.add_to_circuit(self.circuit, self.shape))
            except VisattnError as error:
                self.reject_case(error)
        self.circuit.register_objects()
        for case in self.cases.values():
            if case.has_input:
                source = rng.choice(list(self.cases.values()))
                self.circuit.project(
                    f"{source.name}.{source.output}",
                    f"{case.name}.drive",
                    *rng.choice(PATTERNS),
                    weight=rng.choice([None, 0.3, -0.1]),
                )
        senders = {projection.source.area.name for projection in self.circuit.projections.values()}
        for name in self.cases:  # areas that project are fused into one function
            if name not in senders and rng.random() < 0.97:
                self.circuit.project(f"{name}.x", "sink.drive")
        self.recorded = [name for name in self.cases if rng.random() < 0.1]
        changes = {f"{name}.gain": 0.4 for name in self.cases}
        self.epochs = [Epoch(rng.randrange(5, 20))]
        self.epochs += [Epoch(10, constants=changes)] * (rng.random() < 0.3)

    def reject_case(self, error):
        """Remove the case that `error` names, with its projections."""
        name = re.search(r"case\d+", str(error))
        assert name, f"The error names no area: {error}"
        del self.cases[name[0]]
        self.outcomes[name[0]] = f"rejected: {error}"
        for projection in self.circuit.projections.values():
            if name[0] in (projection.source.area.name, projection.target.area.name):
                self.circuit.network.remove(projection)
        if name[0] in self.circuit.areas:
            self.circuit.network.remove(self.circuit[name[0]])

    def make_request(self):
        cases = [self.cases[name] for name in self.recorded if name in self.cases]
        record = {self.circuit.signal(f"{case.name}.{case.output}"): 1 for case in cases}
        return SimulationRequest(tuple(self.epochs), record)

    def build_engine(self, engine_type):
        """Return the engine, the request and the program for the cases that it accepts."""
        while True:
            try:
                engine, request = engine_type(self.circuit), self.make_request()
                return engine, request, engine.pack(request).packer.program
            except VisattnError as error:
                self.reject_case(error)

    def compare_engines(self, engine_type=NumbaEngine):
        engine, request, program = self.build_engine(engine_type)
        actual = engine.run(request)
        for area in self.circuit.areas.values():  # undoes `Circuit.freeze`
            for name in area.equations.names - area.equations.subexpr_names:
                area.variables[name].get_value().flags.writeable = True
        initial = self.read_variables()
        try:
            expected = ReferenceEngine(self.circuit).run(request)
        except VisattnError as error:
            return self.outcomes | dict.fromkeys(self.cases, f"different: brian raised {error}")
        for name in self.cases:
            is_double = self.circuit[name] in program.layout.double_areas
            self.outcomes[name] = "equal float64" if is_double else "equal float32"
        for name, values in self.read_variables().items():
            final = actual.final_state.variables.get(name, initial[name])
            self.compare_values(name, final, values, np.abs(initial[name]).max())
        for signal, trace in expected.traces.items():
            self.compare_values(str(signal), actual.traces[signal], trace)
        return self.outcomes

    def read_variables(self):
        return {
            str(signal): signal.get_value({}) * 1.0
            for area in map(self.circuit.__getitem__, self.cases)
            for name in area.equations.names - area.equations.subexpr_names - {"drive"}
            for signal in [self.circuit.signal(f"{area.name}.{name}")]
        }

    def compare_values(self, name, actual, expected, initial_peak=0):
        peak = max(np.abs(expected).max(), initial_peak)
        tolerance = 0 if name.endswith(".k") else TOLERANCE * peak
        if not (error := np.abs(actual - expected).max()) <= tolerance:
            outcome = f"different: {name} by {error:.3g}, at a peak of {peak:.3g}"
            self.outcomes[name.partition(".")[0]] = outcome


def main(first_seed, case_count):
    counts = Counter()
    for seed in range(first_seed, first_seed + case_count, BATCH_SIZE):
        for name, outcome in Batch(seed, BATCH_SIZE).compare_engines().items():
            counts[outcome.partition(":")[0]] += 1
            if not outcome.startswith("equal"):
                print(name, outcome)
        print(f"To seed {seed + BATCH_SIZE - 1}: {dict(counts)}", flush=True)
    return counts["different"] > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
