"""An experimenter's access to an area: a current electrode and a reversible lesion.

A circuit has these terms only in the areas that a trial manipulates, since they cost time.
"""

from brian2 import Equations

from visattn.errors import VisattnError
from visattn.populations.area import Area
from visattn.populations.cells import Declaration, split_rate_equation

CURRENT, SILENCED = "injected_current", "silenced"
OUTPUT_SUFFIX = "_after_lesion"


def add_current_input(area: Declaration) -> Declaration:
    """Add `CURRENT` to the cells' response, so that alone it drives them to that rate."""
    equations = area.equations
    if "r" not in equations.diff_eq_names:
        raise VisattnError("inject_current needs an area with an equation for dr/dt.")
    tau, _ = split_rate_equation(equations)
    stimulated = f"dr/dt = {equations['r'].expr.code} + {CURRENT} / ({tau}) : 1"
    others = Equations([equation for name, equation in equations.items() if name != "r"])
    added = Equations(f"{stimulated}\n{CURRENT} : 1 (constant)")
    return area._replace(equations=added + others)


def add_lesion_input(area: Declaration) -> Declaration:
    """Add `SILENCED`, which is 1 in the cells of a lesion."""
    if not area.equations.diff_eq_names & {"r", "v"}:
        raise VisattnError("silence_area needs an area with an equation for dr/dt or dv/dt.")
    return area._replace(equations=area.equations + Equations(f"{SILENCED} : 1 (constant)"))


def clamp_silenced_cells(area: Area) -> None:
    """Reset the rate and potential of silenced cells in each step, before they can spike."""
    names = sorted(area.equations.diff_eq_names & {"r", "v"})
    code = "\n".join(f"{name} *= 1 - {SILENCED}" for name in names)
    area.run_regularly(code, when="after_groups", codeobj_class=area.codeobj_class)


def mask_output(area: Area, variable: str) -> str:
    """Return the variable that projections must read, so that silenced cells send nothing."""
    if variable not in area.equations.subexpr_names:
        return variable
    if (name := variable + OUTPUT_SUFFIX) not in area.variables:
        dimensions = area.variables[variable].dim
        area.variables.add_subexpression(name, f"{variable} * (1 - {SILENCED})", dimensions)
    return name
