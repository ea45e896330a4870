"""Settings: `NB_DURABLE_*`, then `[tool.nb_durable]` in the nearest pyproject.toml."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs

from nb_durable.errors import DurableError, bad_input

Sandbox = Literal["strict", "auto", "off"]

MAX_BYTES = 10 * 10**9
KEEP_RUNS = 20

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_TERM = rf"({_NUMBER}) *({'|'.join(_UNITS)}) *"
_DURATION = "a duration such as 90, 45s, 10m, 1h30m or 2d"

# Taken as typed, and from the environment only: a workspace must not choose where runs go or which one is joined.
_TEXTS = ("state_dir", "notebook", "run_key", "mirror", "key")
_NOT_BY_PROJECTS = (*_TEXTS, "machine_identity")
_ALLOWED = {
    "journal": "on or off",
    "auto": "on or off",
    "machine_identity": "on or off",
    "resume_within": _DURATION,
    "costly_after": _DURATION,
    "max_bytes": "a size such as 500MB or 20GiB",
    "keep_runs": "a whole number, 0 or more",
    "sandbox": "strict, auto or off",
}
# A workspace may keep more runs than this, but never prune one.
_FLOORS = {"max_bytes": MAX_BYTES, "keep_runs": KEEP_RUNS}


@dataclass(frozen=True)
class Settings:
    """Durations are in seconds. `notes` says what a pyproject.toml tried to set and may not."""

    state_dir: Path
    state_dir_is_default: bool = False
    journal: bool = True
    auto: bool = False
    notebook: str | None = None
    run_key: str | None = None
    resume_within: float = 12 * 3600.0
    max_bytes: int | None = None
    keep_runs: int = KEEP_RUNS
    sandbox: Sandbox = "auto"
    mirror: str | None = None
    key: str | None = field(default=None, repr=False)
    costly_after: float = 600.0
    notes: tuple[str, ...] = ()
    machine_identity: bool = False

    @property
    def mirror_folder(self) -> Path | None:
        """The mirror, if it is a folder rather than an object store."""
        if self.mirror and self.mirror.startswith("file://"):
            from urllib.request import url2pathname

            return Path(url2pathname(self.mirror.removeprefix("file://")))
        return Path(self.mirror) if self.mirror and "://" not in self.mirror else None


def load_settings(workspace: Path) -> Settings:
    values, notes = _from_project(workspace)
    for name in (*_TEXTS, *_ALLOWED):
        variable = f"NB_DURABLE_{name.upper()}"
        if text := os.environ.get(variable, "").strip():
            values[name] = text if name in _TEXTS else _parse(name, text, variable)
    if "://" not in values.get("mirror", "://"):
        values["mirror"] = _absolute(values["mirror"])
    default = platformdirs.user_state_path("nb_durable", appauthor=False)
    state_dir = Path(_absolute(values.pop("state_dir", str(default))))
    return Settings(state_dir, state_dir == default, notes=notes, **values)


def keeping_most(settings: Settings, workspace: Path) -> Settings:
    """For pruning the runs of a workspace, whose own project may ask to keep more."""
    try:
        own = load_settings(workspace)
    except DurableError:
        return settings
    keep_runs = max(settings.keep_runs, own.keep_runs) if own.keep_runs > KEEP_RUNS else settings.keep_runs
    return replace(settings, keep_runs=keep_runs, resume_within=max(settings.resume_within, own.resume_within))


def parse_duration(text: str) -> float:
    """Seconds in "10m", "1h30m" or "90"."""
    plain = text.strip().lower()
    if re.fullmatch(_NUMBER, plain):
        return float(plain)
    if not re.fullmatch(f"(?:{_TERM})+", plain):
        raise ValueError(f"{text!r} is not {_DURATION}")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_TERM, plain))


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _from_project(workspace: Path) -> tuple[dict[str, Any], tuple[str, ...]]:
    folder = workspace.absolute()
    candidates = (parent / "pyproject.toml" for parent in (folder, *folder.parents))
    file = next(filter(os.path.isfile, candidates), None)
    values: dict[str, Any] = {}
    notes = []
    for spelling, raw in (_table(file) if file else {}).items():
        name, source = spelling.replace("-", "_"), f"`{spelling}` in {file}"
        instead = f"Set NB_DURABLE_{name.upper()} instead."
        if name in _NOT_BY_PROJECTS:
            notes.append(f"{source} is ignored: a project cannot set it. {instead}")
        elif name not in _ALLOWED:
            raise bad_input(name, f"{source} is not a setting. Use one of {', '.join(_ALLOWED)}.")
        elif name in _FLOORS and _parse(name, raw, source) < _FLOORS[name]:
            notes.append(f"{source} is ignored: a project can only raise it above {_FLOORS[name]:,}. {instead}")
        else:
            values[name] = _parse(name, raw, source)
    return values, tuple(notes)


def _table(file: Path) -> dict[str, Any]:
    try:
        content = file.read_bytes()
        # A project that does not mention us is not ours to parse, or to complain about.
        if not re.search(rb"nb[_-]durable", content):
            return {}
        import tomllib

        tools = tomllib.loads(content.decode("utf-8-sig")).get("tool", {})
        return dict(tools.get("nb_durable", tools.get("nb-durable", {})))
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise bad_input(
            "pyproject.toml", f"[tool.nb_durable] in {file} cannot be read: {error}. Mend the file."
        ) from None


def _parse(name: str, raw: object, source: str) -> Any:
    import pydantic

    duration = Annotated[float, pydantic.BeforeValidator(lambda value: parse_duration(str(value)))]
    types: dict[str, Any] = {
        "journal": bool,
        "auto": bool,
        "machine_identity": bool,
        "resume_within": duration,
        "costly_after": duration,
        "max_bytes": Annotated[pydantic.ByteSize, pydantic.AfterValidator(int)],
        "keep_runs": pydantic.NonNegativeInt,
        "sandbox": Sandbox,
    }
    try:
        return pydantic.TypeAdapter(types[name]).validate_python(raw.lower() if isinstance(raw, str) else raw)
    except pydantic.ValidationError:
        raise bad_input(name, f"{source} is {raw!r}. Set it to {_ALLOWED[name]}.") from None
