"""The options that commands share, and how their text becomes values."""

import ast
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from mcfast.envs.task import Task


def value(text: str) -> Any:
    """A number, tuple or list as Python writes it; true, false or none; or else the text itself."""
    spelled = re.sub(r"\b(true|false|none)\b", lambda word: word[0].title(), text, flags=re.I)
    try:
        return ast.literal_eval(spelled.strip())
    except (ValueError, SyntaxError):
        return text


def option(help: str, *names: str, metavar: str | None = None, panel: str | None = None) -> Any:
    return typer.Option(
        *names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False
    )


TaskName = Annotated[
    str,
    typer.Argument(
        metavar="TASK",
        help="blackjack, casino, random-walk, infinite-variance, loop, windy-cliff, racetrack, "
        "random-mdp, a Gymnasium id such as Taxi-v4, or a saved result.",
    ),
]
TaskOptions = Annotated[
    list[str] | None,
    option("An option of the task, such as decks=2.", "--option", "-o", metavar="KEY=VALUE"),
]
MaxSteps = Annotated[str | None, option("The task's step limit; none lifts it.", metavar="N")]
Gamma = Annotated[float, typer.Option(help="The discount.")]
Start = Annotated[str | None, option("Start in this state, such as 13,2,true.", metavar="STATE")]
Episodes = Annotated[str | None, option("How many, such as 1e9. 1e6 by default.", metavar="N")]
Visits = Annotated[str | None, option("first, every or initial.", metavar="RULE")]
DECAY = "A constant, or a decay such as start=1,scale=1,power=0.7."
StepSize = Annotated[str | None, option(f"In place of averages. {DECAY}", metavar="α")]
POLICY = (
    "uniform, optimal, stick-on-N, always-ACTION, a saved result, a JSON table or a CSV chart. "
    "Add ,epsilon=0.1 to make it soft."
)
Sampler = Annotated[
    str | None, option("episodes plays them; aggregate draws their tables.", metavar="NAME")
]
Seed = Annotated[int | None, option("Repeats a run exactly; fresh by default.")]
Threads = Annotated[int | None, option("All cores by default. Results do not depend on it.")]
Save = Annotated[Path | None, option("Save the result here.", metavar="FILE", panel="Output")]
Plot = Annotated[
    Path | None, option("Draw it here: png, pdf, svg.", metavar="FILE", panel="Output")
]
ChartFile = Annotated[
    Path | None, option("Save a casino strategy as CSV.", "--chart", metavar="FILE", panel="Output")
]
Json = Annotated[bool, option("Print JSON in place of the summary.", "--json", panel="Output")]


def given(**texts: Any) -> dict[str, Any]:
    """The options that were given, with text parsed, so that the library's defaults hold."""
    return {
        name: value(text) if isinstance(text, str) else text
        for name, text in texts.items()
        if text is not None
    }


def pairs(items: list[str]) -> dict[str, Any]:
    parsed = {}
    for item in items:
        key, equals, text = item.partition("=")
        if not equals:
            raise ValueError(f"{item!r} must be written KEY=VALUE")
        parsed[key.strip()] = value(text)
    return parsed


def decay(text: str | None) -> Any:
    return pairs(text.split(",")) if text and "=" in text else text


def table(text: str | None) -> Any:
    """A number or a list as it is written, or the one in a JSON file."""
    from mcfast import named

    return named.read_json(Path(text)) if text and text.lower().endswith(".json") else text


def task(name: str, options: list[str] | None, max_steps: str | None) -> "Task":
    from mcfast import named

    env: Any = named.task(name, pairs(options or []))
    return env if max_steps is None else env.with_max_steps(value(max_steps))
