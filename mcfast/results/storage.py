"""The file format: a zip of NumPy arrays and one JSON header, with no pickles."""

import contextlib
import importlib
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import mcfast

FORMAT = 1
PathLike = str | os.PathLike[str]

# The names under which objects are stored, and the modules that define them. Each class has
# `to_parts` and `from_parts`; a subclass is stored as its nearest listed ancestor.
KINDS = {
    "Task": "mcfast.envs.task",
    "TabularMDP": "mcfast.envs.tabular",
    "Simulator": "mcfast.envs.simulator",
    "Casino": "mcfast.envs.casino",
    "Chart": "mcfast.charts.chart",
    "CasinoEstimate": "mcfast.results.casino",
    "CasinoRun": "mcfast.results.casino",
    "Estimate": "mcfast.results.estimate",
    "Run": "mcfast.results.run",
    "Solution": "mcfast.results.solution",
    "Certificate": "mcfast.results.certificate",
    "PiEstimate": "mcfast.pi",
    "Study": "mcfast.studies.result",
}


def check_writable(path: PathLike) -> None:
    """Fail now, and leave nothing behind, if `path` could not be written later."""
    with _draft_for(Path(path)):
        pass


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A draft to write. It replaces `path` only once it is whole and on the disk."""
    target = Path(path).resolve()
    with _draft_for(target) as draft:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)


@contextlib.contextmanager
def _draft_for(path: Path) -> Iterator[Path]:
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is a folder or a device, not a file")
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.draft{path.suffix}")
    try:
        draft.touch()
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}") from None
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def save(path: PathLike, content: Any) -> None:
    """Write nested dicts, lists, scalars, arrays and objects of the listed kinds."""
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT, "version": mcfast.__version__, "content": _encode(content, arrays)}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


def load(path: PathLike) -> Any:
    """Open a result that `save` wrote."""
    with open(path, "rb") as file:
        try:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(arrays["header"].tobytes())
            if header["format"] <= FORMAT:
                return _decode(header["content"], arrays)
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged or not an mcfast result ({error})") from None
    raise ValueError(
        f"{path} is in format {header['format']}, from mcfast {header['version']}; "
        f"upgrade mcfast to open it (this one reads up to format {FORMAT})"
    )


_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(AttributeError, LookupError, TypeError, ValueError),
)


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        name = f"array{len(arrays)}"
        arrays[name] = value
        return {"$array": name}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.random.SeedSequence):
        return {"$seed": [_encode(part, arrays) for part in seed_parts(value)]}
    if isinstance(value, dict):
        return {key: _encode(item, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    for ancestor in type(value).__mro__:
        if KINDS.get(ancestor.__name__) == ancestor.__module__:
            return {"$kind": ancestor.__name__, "parts": _encode(value.to_parts(), arrays)}
    return value


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "$array" in value:
        return arrays[value["$array"]]
    if "$seed" in value:
        entropy, spawn_key, pool_size = value["$seed"]
        return np.random.SeedSequence(entropy, spawn_key=spawn_key, pool_size=pool_size)
    if "$kind" in value:
        kind = getattr(importlib.import_module(KINDS[value["$kind"]]), value["$kind"])
        return kind.from_parts(_decode(value["parts"], arrays))
    return {key: _decode(item, arrays) for key, item in value.items()}


def seed_parts(seed: np.random.SeedSequence) -> list[Any]:
    return [np.array(seed.entropy, object).tolist(), list(seed.spawn_key), seed.pool_size]
