"""Tasks, policies and methods by name, as the command line and study plans write them."""

import inspect
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mcfast as mc
from mcfast import checks
from mcfast.envs.task import Task
from mcfast.methods import Method
from mcfast.policies import policy_table, soften

TASKS = {
    "blackjack": "Blackjack",
    "casino": "Casino",
    "random-walk": "RandomWalk",
    "infinite-variance": "InfiniteVariance",
    "loop": "Loop",
    "windy-cliff": "WindyCliff",
    "racetrack": "Racetrack",
    "random-mdp": "RandomMDP",
}
METHODS = {
    "adaptive": "Adaptive",
    "exploring-starts": "ExploringStarts",
    "epsilon-greedy": "EpsilonGreedy",
    "ucb": "UCB",
    "off-policy": "OffPolicy",
    "greedy": "Greedy",
    "prediction": "Prediction",
}


def task(name: str, options: dict[str, Any] | None = None) -> Task:
    """A built-in task, a Gymnasium id such as "Taxi-v4", or the task of a saved result."""
    options = _keys(options)
    if re.fullmatch(r".+-v\d+", name):
        return mc.from_gymnasium(name, **options)
    if _slug(name) not in TASKS and Path(name).is_file():
        if options:
            raise ValueError(f"the task in {name} is already built, and takes no options")
        saved = mc.load(name)
        return getattr(saved, "env", saved)
    known = checks.choice("the task, unless it is a Gymnasium id or a file,", _slug(name), TASKS)
    return _call(known, getattr(mc, TASKS[known]), options)


def policy(env: Task, text: Any, gamma: float = 1.0) -> Any:
    """The policy that `text` names. Lists and tables pass through.

    Names are "uniform", "optimal", "always-ACTION" and, in Blackjack, "stick-on-N". A file is a
    saved result, a JSON list or table, or a strategy chart in CSV. ",epsilon=0.1" after either
    makes it ε-soft.
    """
    if not isinstance(text, str):
        return text
    if soft := re.fullmatch(r"(.+),\s*epsilon=([-+.\de]+)", text):
        epsilon = checks.number("epsilon", float(soft[2]), 0, 1)
        return soften(env, policy_table(env, policy(env, soft[1], gamma)), epsilon)
    name = _slug(text)
    if name == "uniform":
        return name
    if name == "optimal":
        return mc.solve(env, gamma=gamma).policy
    if total := re.fullmatch(r"stick-on-(\d+)", name):
        if env.layout.get("kind") != "blackjack":
            raise ValueError(f"{text} is a policy for Blackjack, not for {env.name}")
        return [int(state[0] < int(total[1])) for state in env.observations]
    if name.startswith("always-"):
        actions = {_slug(label): number for number, label in enumerate(env.action_names)}
        actions |= {str(number): number for number in range(env.n_actions)}
        action = checks.choice("the action", name.removeprefix("always-"), actions)
        return [actions[action]] * env.n_states
    if not Path(text).is_file():
        raise ValueError(
            f"unknown policy {text!r}: it is not a file, nor uniform, optimal, always-ACTION or "
            "stick-on-N"
        )
    return _policy_file(env, Path(text))


def is_chart(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".csv", ".tsv", ".txt")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None


def _policy_file(env: Task, path: Path) -> Any:
    if is_chart(path):
        return mc.Chart.load(path).policy(env)
    if path.suffix.lower() == ".json":
        content = read_json(path)
        return content.get("policy", content) if isinstance(content, dict) else content
    saved = mc.load(path)
    found = saved.job.policy if isinstance(saved, mc.Estimate) else getattr(saved, "policy", None)
    if found is None:
        raise ValueError(f"{path} holds no policy")
    if list(saved.env.states) != list(env.states):
        raise ValueError(f"the policy in {path} is for {saved.env!r}, not for {env!r}")
    return found


def decaying(name: str, value: Any) -> Any:
    """A number as it is, or a `Decay` from a table of its start, scale and power."""
    return _call(name, mc.Decay, _keys(value)) if isinstance(value, dict) else value


def method(env: Task, name: str, options: dict[str, Any] | None, gamma: float = 1.0) -> Method:
    """A method by name, its policies named as for `policy`, its decays as for `decaying`."""
    options = _keys(options)
    for key in options.keys() & {"policy", "behavior", "initial_policy"}:
        options[key] = policy(env, options[key], gamma)
    for key in options.keys() & {"epsilon", "step_size"}:
        options[key] = decaying(key, options[key])
    by_class = {kind.lower(): known for known, kind in METHODS.items()} | {"es": "exploring-starts"}
    known = checks.choice("the method", by_class.get(name.lower(), _slug(name)), METHODS)
    return _call(known, getattr(mc, METHODS[known]), options)


def _call(name: str, build: Callable[..., Any], options: dict[str, Any]) -> Any:
    parameters = inspect.signature(build).parameters
    for key in options:
        if not parameters:
            raise ValueError(f"{name} takes no options, but was given {key!r}")
        checks.choice(f"an option of {name}", key, parameters)
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in options:
            raise ValueError(f"{name} needs the option {key!r}")
    return build(**options)


def _slug(name: str) -> str:
    return re.sub(r"[\s_]+", "-", name.strip().lower())


def _keys(options: dict[str, Any] | None) -> dict[str, Any]:
    return {key.strip().replace("-", "_"): value for key, value in (options or {}).items()}
