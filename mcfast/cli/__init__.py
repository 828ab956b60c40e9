"""The `mcfast` command. Commands import what they need when they run, so `--help` is instant."""

import sys
import warnings
from typing import Annotated

import typer

import mcfast
from mcfast.cli import learning, studies, tools

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for _command in (
    *(learning.evaluate, learning.control, learning.solve, learning.certify),
    *(studies.study, studies.plot, tools.show, tools.pi, tools.demo, tools.bench),
):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _root(version: Annotated[bool, typer.Option("--version", help="Print it.")] = False) -> None:
    """Monte Carlo reinforcement learning at high throughput."""
    if version:
        print(f"mcfast {mcfast.__version__}")
        raise typer.Exit


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"mcfast: warning: {message}\n"
    try:
        app()
    except (ValueError, TypeError, OSError, ModuleNotFoundError, MemoryError) as error:
        print(f"mcfast: {_cause(error)}", file=sys.stderr)
        sys.exit(2)
