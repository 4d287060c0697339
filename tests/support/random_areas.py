"""Seeded random areas: equations, types, units, integration methods and schedules."""

import random
from dataclasses import dataclass, field

import numpy as np
from brian2 import Quantity, ms, mV, nM, pA, second
from brian2.core.namespace import DEFAULT_UNITS

UNITS = {"1": "1", "mV": "volt", "pA": "amp", "nS": "siemens", "nM": "mmolar", "ms": "second"}
SLOTS = ["start", "before_groups", "groups", "after_groups", "after_thresholds", "resets", "end"]
SLOTS += ["after_end", "after_end", "before_start"]
# Each maps any finite number to a finite number.
FUNCTIONS = [
    *(f"{name}({{}})" for name in ("sin", "cos", "tanh", "arctan", "abs")),
    *(f"{name}(tanh({{}}))" for name in ("tan", "sinh", "cosh", "expm1", "exprel")),
    *(f"{name}(0.9 * sin({{}}))" for name in ("arcsin", "arccos")),
    *(f"{name}(0.5 + abs({{}}))" for name in ("log", "log10", "log1p", "sqrt")),
    "exp(-abs({}))",
    "1 / (1 + exp(-20 * clip({}, -9, 9)))",
    "log(1 + exp(100 * clip({}, -3, 3))) / 100",
    "(0.1 + abs({}))**-1.5",
]
SMOOTH_FUNCTIONS = ["tanh({})", "clip({}, 0, 2)", "sqrt(0.5 + abs({}))", "1 / (1 + ({})**2)"]
INVALID_CODE = ["x = x^2", "x = x + 1*second", "i = 0", "x = unknown", "x = poisson(2.0)"]
INVALID_CODE += ["gain += 1", "x = (x > 0) + (i > 1)", "x = int(0 < x < 1)", "x = int(x & 1)"]


@dataclass
class AreaCase:
    """The arguments of `add_area`, initial values, and keywords for `run_regularly` or `run_at`."""

    name: str
    equations: list[str] = field(default_factory=list)
    constants: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    values: dict = field(default_factory=dict)
    operations: list[dict] = field(default_factory=list)
    has_input: bool = False
    output: str = "x"

    def add_to_circuit(self, circuit, shape):
        equations = "\n".join(self.equations)
        area = circuit.add_area(self.name, shape, equations, self.constants, **self.options)
        for name, values in self.values.items():
            variable = area.variables[name]
            variable.set_value(np.resize(np.asarray(values), variable.size))
        for operation in self.operations:
            (area.run_at if "times" in operation else area.run_regularly)(**operation)
        return area


class CaseGenerator:
    """Generates the case of one seed. Its variable `x` is dimensionless."""

    def __init__(self, seed, dt_ms):
        self.rng, self.dt_ms = random.Random(seed), dt_ms
        self.case = AreaCase(f"case{seed}", constants={"gain": self.choose(0.3, 2, -0.7, 0.0)})
        self.floats, self.integers, self.booleans = ["x", "gain"], ["i", "N", "t_in_timesteps"], []
        self.targets = {"x": "1"}
        self.is_smooth = self.draw(0.25)  # a candidate for float32

    def generate_case(self):
        case = self.case
        case.values["x"] = self.draw_values(-1, 1)
        case.constants["tau"] = self.choose(2, 3, 7.5, 20, 1500, 1e6) * self.dt_ms * ms
        if self.draw(0.3):
            case.has_input = True
            case.equations.append("drive : 1")
            self.floats += ["drive"] * 3
        declarations = [self.add_parameter, self.add_subexpression]
        if not self.is_smooth:
            declarations += [self.add_integer, self.add_boolean, self.add_quantity]
            declarations += [self.add_onsets, self.add_shared, self.add_hill_function]
        for declare in self.rng.sample(declarations, self.choose(0, 1, 1, 2)):
            declare()
        self.choose(*[self.add_dynamics] * 8, self.add_membrane, self.add_noise)()
        if not self.is_smooth and self.draw(0.2):
            case.options |= {"threshold": self.make_condition(1), "reset": self.make_code()}
        for _ in range(self.choose(0, 0, 1) if self.is_smooth else self.choose(0, 1, 1, 1, 2)):
            self.add_operation()
        if self.draw(0.02):
            case.operations.append({"code": self.choose(*INVALID_CODE)})
        return case

    def choose(self, *options):
        return self.rng.choice(options)

    def draw(self, probability):
        return self.rng.random() < probability

    def draw_values(self, low, high):
        return [round(self.rng.uniform(low, high), self.choose(1, 6)) for _ in range(7)]

    def declare(self, equation, values, terms):
        """Add a variable, and `terms` that later float expressions may use."""
        self.case.equations.append(equation)
        if values is not None:
            self.case.values[equation.split()[0]] = values
        self.floats += terms * 2

    def add_parameter(self):
        self.declare("level : 1 (constant)", self.draw_values(0, 2), ["level"])

    def add_subexpression(self):
        flag = self.choose("", "", "(constant over dt)")
        self.declare(f"derived = {self.make_float(1)} : 1 {flag}", None, ["derived"])
        self.case.output = self.choose("x", "derived")

    def add_integer(self):
        self.declare("k : integer", [0, -3, 7, 2**24 + 1, 41, -1, 2], ["(k % 5)"])
        if self.draw(0.2):
            self.case.options["dtype"] = {"k": np.int64}
        self.integers += ["k"] * 3
        self.targets["k"] = "integer"

    def add_boolean(self):
        self.declare("flag : boolean", [True, False, False], ["int(flag)"])
        self.booleans.append("flag")
        self.targets["flag"] = "boolean"

    def add_quantity(self):
        unit = self.choose(*UNITS)
        scale = 1 if unit == "1" else float(DEFAULT_UNITS[unit])
        self.declare(
            f"q : {UNITS[unit]}", np.array(self.draw_values(0, 3)) * scale, [f"(q/{unit})"]
        )
        self.targets["q"] = unit

    def add_onsets(self):
        onsets = Quantity([self.rng.randrange(20) * self.dt_ms * ms for _ in range(7)])
        self.declare("onset : second (constant)", onsets, ["int(t >= onset)"])
        self.booleans += ["t > onset", "t - onset < 5*dt", "timestep(t - onset, dt) == 3"]

    def add_shared(self):
        self.declare("total : 1 (shared)", [0.3], ["total"])
        code = self.choose("total += 0.1", "total = cos(total + t/ms)", "total *= gain")
        self.case.operations.append({"code": code, "when": self.choose(*SLOTS)})

    def add_hill_function(self):
        unit, dimension = self.choose((pA, "amp"), (nM, "mmolar"), (1e-9, "1"))
        power = self.choose(2, 4, 6, 3.5)
        self.case.constants["half"] = 40 * unit
        term = f"(dose**{power} / (dose**{power} + half**{power}))"
        values = np.array(self.draw_values(1, 99)) * float(unit)
        self.declare(f"dose : {dimension} (constant)", values, [term])

    def add_dynamics(self):
        method = self.choose(*["euler"] * 12, "rk2", "rk2", "rk4", "exponential_euler", "exact")
        self.case.options["method"] = method
        if method in ("exact", "exponential_euler"):  # these need a linear equation
            response = self.choose("gain", *(t for t in self.floats if t in ("level", "drive")))
        else:
            response = self.make_float(self.choose(0, 1, 1, 2) if method == "euler" else 0)
            response = f"tanh({response})" if self.draw(0.3) else f"clip({response}, -3, 3)"
        leak = self.choose("tau", "tau", "(4*dt)", "(1000*second)")
        self.case.equations.append(f"dx/dt = -x / {leak} + ({response}) / (8*dt) : 1")

    def add_membrane(self):
        self.case.equations += [
            "dv/dt = (conductance * (-70*mV - v) + 40*pA) / (200*pF) : volt",
            "dconductance/dt = -conductance / tau : siemens",
            "x : 1",
        ]
        self.case.options["method"] = self.choose("euler", "exponential_euler", "rk2")
        self.case.values["v"] = self.draw_values(-80, -50) * mV
        self.case.values["conductance"] = [1e-8, 1e-13, 3e-9]
        self.floats.append("(v / (70*mV))")

    def add_noise(self):
        """The engines draw different numbers, so the amplitude is 0."""
        factor = self.choose("1", "1", "x")
        self.case.constants["sigma"] = 0.0 / second**0.5
        self.case.options["method"] = self.choose("euler", "heun", "milstein")
        self.case.equations.append(f"dx/dt = (gain - x) / tau + sigma * {factor} * xi : 1")

    def add_operation(self):
        operation = {"code": self.make_code(), "when": self.choose(*SLOTS)}
        operation["order"] = self.choose(0, 0, 0, -1, 1, 2000)
        if not self.is_smooth and self.draw(0.2):
            operation["dt"] = self.choose(*[2, 3, 5, 7] * 5, 1.5) * self.dt_ms * ms
        elif not self.is_smooth and self.draw(0.2):
            operation["times"] = np.array(self.rng.sample(range(25), 3)) * self.dt_ms * ms
        self.case.operations.append(operation)

    def make_code(self):
        lines, floats = [], list(self.floats)
        if self.draw(0.3):  # a temporary, which may hide a constant
            name = self.choose("temporary", "gain")
            self.floats = [term for term in floats if term not in ("gain", "derived")]
            lines.append(f"{name} = {self.make_float(self.choose(0, 1))}")
            self.floats += [name] * 3
        for _ in range(self.choose(1, 1, 1, 2)):
            lines.append(self.make_assignment(self.choose(*self.targets)))
        self.floats = floats
        return self.choose("\n", "; ").join(lines)

    def make_assignment(self, name):
        if (kind := self.targets[name]) == "boolean":
            return f"{name} = {self.make_condition(1)}"
        if kind == "integer":
            operator = self.choose("=", "+=", "-=")
            value = (
                self.make_integer(self.choose(1, 1, 2))
                if self.draw(0.6)
                else f"5 * tanh({self.make_float(1)})"
            )
            return f"{name} {operator} {value}"
        if self.draw(0.25):
            return f"{name} {self.choose('*= 0.5', '/= -1.5', f'= 0.9 * {name}')}"
        if self.draw(0.1):
            return f"{name} = {self.choose(*self.floats)} * {kind}"
        operator, value = self.choose("=", "+=", "-="), self.make_float(self.choose(0, 1))
        return f"{name} {operator} clip({value}, -1, 1) * {kind}"

    def make_float(self, depth):
        if not depth:
            return self.choose(*self.floats, *self.floats, "0.1", "0.7", "3", "(t / (10*ms))")
        first, second = self.make_float(depth - 1), self.make_float(0)
        options = [
            f"({first} {self.choose('+', '-', '*')} {second})",
            f"({first} / (2 + abs({second})))",
            f"({self.choose(*SMOOTH_FUNCTIONS).format(first)})",
        ]
        if not self.is_smooth:
            options += [
                f"({self.choose(*FUNCTIONS).format(first)})",
                f"({first} * int({self.make_condition(depth - 1)}))",
                f"({second} {self.choose('%', '//')} {self.choose(0.1, -0.3, 2)})",
                f"({self.make_integer(depth)} % 7 / 4)",
            ]
        return self.choose(*options)

    def make_integer(self, depth):
        if not depth:
            return self.choose(*self.integers)
        first, second = self.make_integer(depth - 1), self.choose("i", "3", "-4", "(i - 2)")
        return self.choose(
            f"({first} {self.choose('+', '-', '//', '%')} {second})",
            f"(({first} % 1000 + i) * {self.choose(second, 1103515245)})",
            f"({first} % 100)**2",
            f"{self.choose('int', 'floor', 'ceil')}(10 * clip({self.make_float(0)}, -9, 9))",
            f"{self.choose('abs', 'sign')}({first})",
            f"timestep(t, {self.choose(1, 3)}*dt)",
        )

    def make_condition(self, depth):
        if depth and self.draw(0.4):
            first, second = self.make_condition(depth - 1), self.make_condition(0)
            return f"({first}) {self.choose('and', 'or', 'and not')} ({second})"
        operator, time = self.choose("<", "<=", ">", ">="), self.rng.randrange(20) * self.dt_ms
        return self.choose(
            f"x {operator} {self.choose(0.1, -0.3, 0.7)}",
            f"{self.choose(*self.floats)} {operator} {self.choose(0.1, 0.3, 0.7)}",
            f"t {operator} {time:g}*ms",
            f"t % ({5 * self.dt_ms:g}*ms) {operator} {2 * self.dt_ms:g}*ms",
            f"{self.make_integer(0)} % 3 {self.choose('==', '!=')} 1",
            *self.booleans,
        )
