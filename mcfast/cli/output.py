"""Where a command's result goes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

PICTURES = "png", "pdf", "svg", "eps", "jpg", "jpeg", "tif", "tiff", "webp"


class Output:
    """Checks its paths when it is made, so that no work is lost to a bad one."""

    def __init__(self, as_json: bool, save: Path | None = None, plot: Path | None = None) -> None:
        from mcfast import named

        if save and (named.is_chart(save) or save.suffix.lower() == ".json"):
            raise ValueError(
                f"--save writes mcfast's own format, not {save.suffix}; name it "
                f"{save.with_suffix('.npz')}, or print text with --json"
            )
        self._as_json = as_json
        self._files: dict[Path, Callable[[Any, Path], None]] = {}
        self.add(save, lambda result, path: result.save(path))
        if plot:
            check_picture(plot)
            self.add(plot, lambda result, path: save_picture(result.plot(), path))

    def add(self, path: Path | None, write: Callable[[Any, Path], None]) -> None:
        from mcfast.results.storage import check_writable

        if path is not None:
            check_writable(path)
            if any(path.resolve() == other.resolve() for other in self._files):
                raise ValueError(f"two outputs would both be written to {path}")
            self._files[path] = write

    def deliver(self, result: Any, extra: dict[str, Any] | None = None, note: str = "") -> None:
        from mcfast.results.base import plain

        try:
            for path, write in self._files.items():
                write(result, path)
        finally:
            if self._as_json:
                print(json.dumps(plain(result.to_dict() | (extra or {})), allow_nan=False))
            else:
                print(result.summary() + note)


def check_picture(path: Path) -> None:
    import matplotlib

    from mcfast import checks

    matplotlib.use("agg")
    checks.choice(f"the ending of {path}", path.suffix.lower().lstrip("."), PICTURES)


def save_picture(figure: Any, path: Path) -> None:
    from mcfast.results.storage import replacing

    with replacing(path) as draft:
        figure.savefig(draft, dpi=150)
