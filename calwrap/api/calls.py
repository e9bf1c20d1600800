"""What every public call does before its own work."""

import functools
import inspect
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import ParamSpec, TypeVar, cast

from calwrap.schema.errors import CalwrapError, listing, missing_extra, missing_package
from calwrap.system import ranks
from calwrap.system.files import PathLike
from calwrap.system.outputs import REPORT, writable_file

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class UnknownOption(CalwrapError, TypeError):
    """Bad input, and also what Python itself raises for a keyword that a function lacks."""


class MissingPackage(CalwrapError, ModuleNotFoundError):
    """Likewise, where calwrap-lite is asked for what it leaves out."""


def report_file(report: PathLike | None, *inputs: object) -> Path | None:
    """Checked before the work is done. calwrap-lite may have nothing to draw with."""
    if report and not find_spec("matplotlib"):
        raise missing_extra("--report", "report")
    return writable_file(report, REPORT, *inputs) if report else None


def public(call: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Names a misspelt keyword, reads None as the default, and joins other ranks only with `distributed=True`."""
    known = inspect.signature(call).parameters

    @functools.wraps(call)
    def checked(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if unknown := [name for name in keywords if name not in known]:
            raise UnknownOption(f'There is no option "{unknown[0]}". {call.__name__} takes: {listing(known, 50)}.')
        given = {name: value for name, value in keywords.items() if value is not None}
        try:
            with ranks.sharing(bool(given.get("distributed"))):
                return cast(Callable[..., Result], call)(*arguments, **given)
        except ModuleNotFoundError as error:
            raise MissingPackage(str(missing_package(error))) from error

    return checked
