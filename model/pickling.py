"""Pickling of users' code, such as a lambda for `extend` or a feedback source from a script."""

import pickle
from typing import Any

from visattn.errors import VisattnError


def reduce_user_code(value: object, argument_name: str) -> Any:
    """Return an object that unpickles as `value`, even if no module can import its code."""
    return _PickledValue(value, argument_name) if value else value


class _PickledValue:
    def __init__(self, value: object, argument_name: str) -> None:
        import cloudpickle

        try:
            self._payload = cloudpickle.dumps(value)
        except (pickle.PicklingError, TypeError) as error:
            raise VisattnError(f"Cannot pickle the model's {argument_name}: {error}.") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._payload,)
