"""The `mcfast` command. Commands import what they need when they run, so `--help` is instant."""

import io
import os
import re
import sys
import warnings
from typing import Annotated, Any

import typer

import mcfast
from mcfast.cli import learning, studies, tools

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
for _command in (
    *(learning.evaluate, learning.control, learning.solve, learning.certify),
    *(studies.study, studies.plot, tools.show, tools.extend, tools.merge),
    *(tools.pi, tools.demo, tools.bench),
):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Monte Carlo reinforcement learning at high throughput."""
    if version:
        print(f"mcfast {mcfast.__version__}")
        raise typer.Exit


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory. {error}"
    return str(error)


def _warning(message: object, *_: object, **__: object) -> str:
    text = re.sub(r"\x1b\[\d+m|WARN: ", "", str(message))  # Gymnasium colours its own
    return f"mcfast: warning: {text}\n"


def _unraisable(report: Any) -> None:
    """Ctrl-C during a compile can land in a callback from LLVM, where it would be dropped."""
    if report.exc_type is KeyboardInterrupt:
        os._exit(130)
    sys.__unraisablehook__(report)


def main() -> None:
    warnings.formatwarning, sys.unraisablehook = _warning, _unraisable
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Not every code page has ε. Writing at once lets Typer see a closed pipe, and end quietly.
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    try:
        app(prog_name="mcfast")
    except (ValueError, TypeError, OverflowError, OSError, ImportError, MemoryError) as error:
        print(f"mcfast: {_cause(error)}", file=sys.stderr)
        sys.exit(2)
