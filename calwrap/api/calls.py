"""What every public call does before its own work."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from calwrap.schema.errors import CalwrapError, listing
from calwrap.system import ranks

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class UnknownOption(CalwrapError, TypeError):
    """Bad input, and also what Python itself raises for a keyword that a function lacks."""


def public(call: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Names a misspelt keyword, reads None as the default, and joins other ranks only with `distributed=True`."""
    known = inspect.signature(call).parameters

    @functools.wraps(call)
    def checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if unknown := [name for name in keywords if name not in known]:
            raise UnknownOption(f'There is no option "{unknown[0]}". {call.__name__} takes: {listing(known, 50)}.')
        given = {name: value for name, value in keywords.items() if value is not None}
        with ranks.sharing(bool(given.get("distributed"))):
            return cast(Callable[..., Result], call)(*arguments, **given)

    return checked
