"""Pictures of tables. A task's `layout["kind"]` picks the picture."""

import importlib
from typing import TYPE_CHECKING

from mcfast.checks import Array
from mcfast.envs.task import Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw(
    env: Task,
    *,
    title: str,
    v: Array | None = None,
    v_stderr: Array | None = None,
    policy: Array | None = None,
    wrong: Array | None = None,
    doubtful: Array | None = None,
) -> "Figure":
    """Draw values, a policy or both. Entries that are not finite are left blank.

    Args:
        env: The task that the tables belong to.
        title: The figure's title.
        v, v_stderr: A value per state, and its standard error.
        policy: An action per state, or a table of probabilities.
        wrong: Per state, whether to mark its action as not optimal.
        doubtful: Per state, whether to mark its action as not certified.
    """
    if v is None and policy is None:
        raise ValueError("there is nothing to draw: give values or a policy")
    kind = env.layout.get("kind")
    if kind == "casino":
        return importlib.import_module("mcfast.plots.casino").draw(
            env, title=title, v=v, v_stderr=v_stderr, policy=policy, wrong=wrong, doubtful=doubtful
        )
    from mcfast.plots import blackjack, common, generic, grids

    pictures = {
        "blackjack": blackjack.draw,
        "grid": grids.draw_grid,
        "taxi": grids.draw_taxi,
        "racetrack": grids.draw_racetrack,
    }
    tables = common.Tables.of(env, v, v_stderr, policy, wrong, doubtful)
    figure = common.new_figure(title)
    pictures.get(str(kind), generic.draw)(figure, env, tables)
    common.add_legend(figure)
    return figure
