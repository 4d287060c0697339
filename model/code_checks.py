"""Checks of an area's equations and code blocks, which give the same errors on every engine."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from brian2 import DimensionMismatchError, Group, NeuronGroup
from brian2.codegen.translation import (
    analyse_identifiers,
    get_identifiers_recursively,
    make_statements,
)
from brian2.core.variables import ArrayVariable
from brian2.equations.equations import EquationError
from brian2.equations.unitcheck import check_units_statements
from brian2.groups.group import CodeRunner
from brian2.stateupdaters.base import UnsupportedEquationsException

from visattn.errors import VisattnError, add_error_context

# Brian2 reports an unsupported operator by the name of its node in Python's syntax tree.
_OPERATOR_REMEDIES = {
    "BitXor": "The operator ^ is not supported. Write a power as x**2.",
    "BitAnd": "The operator & is not supported. Combine conditions with 'and'.",
    "BitOr": "The operator | is not supported. Combine conditions with 'or'.",
    "Invert": "The operator ~ is not supported. Negate a condition with 'not'.",
    "LShift": "The operator << is not supported. Multiply by a power of 2.",
    "RShift": "The operator >> is not supported. Divide by a power of 2 with //.",
    "MatMult": "The operator @ is not supported. Mix planes with a MixFeatures projection.",
    "IfExp": "'a if condition else b' is not supported. Multiply by int(condition).",
}
_NODE_NAME = re.compile(rf"\b({'|'.join(_OPERATOR_REMEDIES)})\b")


def check_area(area: NeuronGroup) -> None:
    """Generate the abstract code of `area`, and raise `VisattnError` if Brian2 cannot run it."""
    with translate_brian_errors(area.name):
        area.before_run(run_namespace={})
        for runner in area.contained_objects:
            if isinstance(runner, CodeRunner) and runner.active:
                runner.update_abstract_code(run_namespace={})
                if runner.check_units:  # false for the code of an integration method
                    _check_statements(runner)


def resolve_identifiers(group: Group, code: str, extra: Mapping[str, Any]) -> dict[str, Any]:
    """Return what `code` refers to, by name. `extra` adds to the variables of `group`."""
    _, known, external = analyse_identifiers(code, {**group.variables, **extra}, recursive=True)
    return group.resolve_all(
        sorted(known | external), {}, user_identifiers=set(), additional_variables=extra
    )


@contextmanager
def translate_brian_errors(area: str) -> Iterator[None]:
    """Convert Brian2's errors about the code of `area` into one-line `VisattnError`s."""
    with add_error_context(area):
        try:
            yield
        except KeyError as error:
            if (message := _format_message(error.args[0])).isidentifier():
                message = f"Code modifies {message}, which is not a variable."
            elif "could not be resolved" in message:
                message += f' If it is a new parameter, pass Cortex(..., {{"{area}.NAME": VALUE}}).'
            raise VisattnError(message) from error
        except UnsupportedEquationsException as error:
            raise VisattnError(
                f"The integration method does not apply: {_format_message(error).rstrip('.')}. "
                "Pass add_area another method, such as method='heun'."
            ) from error
        except (
            ArithmeticError,
            DimensionMismatchError,
            EquationError,
            NotImplementedError,
            SyntaxError,
            TypeError,
            ValueError,
        ) as error:
            raise VisattnError(_format_message(error)) from error


def _format_message(error: object) -> str:
    message = " ".join(str(error).split())
    return _OPERATOR_REMEDIES[match[0]] if (match := _NODE_NAME.search(message)) else message


def _check_statements(runner: CodeRunner) -> None:
    code = runner.abstract_code
    variables = resolve_identifiers(runner.group, code, getattr(runner, "variables", {}))
    temporaries: set[str] = set()
    for statements in make_statements(code, variables, np.float64, optimise=False):
        for statement in statements:
            name, variable = statement.var, variables.get(statement.var)
            if statement.op in ("**=", "//="):
                raise VisattnError(f"Brian2 lacks the operator {statement.op} in {code!r}.")
            read_names = get_identifiers_recursively([statement.expr], variables)
            if statement.op == ":=":
                temporaries.add(name)
            elif name in temporaries:
                continue
            elif not isinstance(variable, ArrayVariable) or variable.read_only:
                raise VisattnError(f"{code!r} assigns to {name}, which is read-only.")
            elif variable.scalar and runner.template == "reset":
                raise VisattnError(f"The reset {code!r} assigns to the shared variable {name}.")
            elif variable.scalar and any(
                isinstance(read := variables.get(each), ArrayVariable) and not read.scalar
                for each in read_names
            ):
                raise VisattnError(f"{code!r} assigns per-cell values to the shared {name}.")
    check_units_statements(code, variables)
