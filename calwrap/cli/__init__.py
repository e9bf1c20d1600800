"""The command line. Each command parses, calls one library function and prints."""

import contextlib
import io
import logging
import sys
import warnings
from typing import Any

import click

from calwrap import __version__
from calwrap.cli import (
    cache_command,
    compare_command,
    doctor_command,
    evaluate_command,
    export_command,
    inspect_command,
    monitor_command,
    plugins_command,
    predict_command,
    review_command,
    serve_command,
    study_command,
    train_command,
    wrap_command,
)
from calwrap.cli.interrupts import exiting_on_interrupt
from calwrap.cli.output import printable
from calwrap.schema.errors import Caller, CalwrapError, CalwrapWarning, missing_package
from calwrap.system import ranks
from calwrap.system.notices import LOG


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if ranks.is_leader():
            click.echo(printable(record.getMessage()), err=True)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    click.echo(f"Warning: {printable(message)}", err=True)


def _out_of_memory() -> tuple[type[Exception], ...]:
    """torch's own, for a GPU, is no MemoryError. Only a command that has imported torch can raise it."""
    torch = sys.modules.get("torch")
    return MemoryError, getattr(torch, "OutOfMemoryError", MemoryError)


class _Group(click.Group):
    def main(self, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # redirected, it has the system's code page, which may lack α
            sys.stdout.reconfigure(errors="backslashreplace")
        return super().main(*arguments, **keywords)

    @ranks.sharing(True)
    def invoke(self, ctx: click.Context) -> Any:
        handler = _Notes()
        LOG.addHandler(handler)
        LOG.setLevel(logging.INFO)
        LOG.propagate = False
        Caller.on_command_line = True
        try:
            with (
                exiting_on_interrupt(),
                warnings.catch_warnings(),
                contextlib.redirect_stdout(sys.stdout if ranks.is_leader() else io.StringIO()),
            ):
                warnings.simplefilter("default", CalwrapWarning)
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except CalwrapError as error:
            raise click.ClickException(printable(error)) from error
        except ModuleNotFoundError as error:
            raise click.ClickException(str(missing_package(error))) from error
        except _out_of_memory() as error:
            raise click.ClickException("Out of memory. Try a smaller --batch-size or --size.") from error
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{where}{error.strerror or error}.")) from error
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(130)
        finally:
            ranks.leave()
            LOG.removeHandler(handler)
            LOG.propagate = True
            Caller.on_command_line = False

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="calwrap")
def main() -> None:
    """Turn a classifier into one ONNX file that says how sure it is, and abstains when it should."""


for _module in (
    train_command,
    export_command,
    wrap_command,
    evaluate_command,
    compare_command,
    monitor_command,
    review_command,
    predict_command,
    serve_command,
    inspect_command,
    study_command,
    plugins_command,
    doctor_command,
    cache_command,
):
    main.add_command(_module.command)
