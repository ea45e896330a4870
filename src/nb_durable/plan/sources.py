"""Which calls may give another value each time, although the same code makes them with the same files."""

from __future__ import annotations

import builtins
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from nb_durable.analysis import analyse
from nb_durable.plan.effects import StatementEffects, effects_of

# What is not listed is doubted. These only compute, or read files in a way that a plain cell is seen to.
_STEADY_STANDARD = (
    "abc argparse array ast base64 bisect bz2 cmath codecs collections configparser contextlib copy csv dataclasses "
    "datetime decimal enum fractions functools gzip hashlib heapq io itertools json logging lzma math operator pathlib "
    "pickle random re sqlite3 statistics string struct tarfile textwrap tomllib typing unicodedata warnings zipfile"
)
_STEADY_LIBRARIES = (
    "IPython PIL ipywidgets joblib matplotlib nb_durable networkx numpy pandas plotly polars pyarrow pydantic scipy "
    "seaborn sklearn statsmodels sympy torch tqdm xarray yaml"
)
_STEADY = frozenset(f"{_STEADY_STANDARD} {_STEADY_LIBRARIES}".split())
_STEADY_CALLS = re.compile(
    r"os\.(environ\.|getenv$|getcwd$|fspath$|path\.(join|split\w*|\w+name|\w+path|expanduser)$)|time\.sleep$"
)
# Of any object or library, listed or not.
_UNSTEADY = re.compile(
    r"^(input|id|hash|get_ipython\.getoutput)$|\.(now|utcnow|today|SystemRandom|r?glob|iterdir|walk|exists|l?stat"
    r"|is_(file|dir)|scan_\w+|empty(_like)?)($|\.)"
)
_GIVEN = frozenset({*dir(builtins), "get_ipython"})
_GENERATOR = re.compile(r"\.(default_rng|RandomState|Random|SeedSequence)$")


def varying(
    effects: StatementEffects, imported: Callable[[str], str | None], folder: str, entered: tuple[str, ...] = ()
) -> Iterator[str]:
    """Those of a statement's calls, dotted. A draw from a global stream is seen as the cell executes.

    `imported` tells what a global is: its dotted name, nothing for one that no import bound, or None if it is unknown.
    """
    for call in (call for call in effects.calls if call.is_used):
        module = effects.imports.get(call.root) or imported(call.root)
        dotted = (module or call.root) + call.path
        is_starred = module is None and call.root in effects.code.reads and call.root not in _GIVEN
        is_unsteady = _UNSTEADY.search(dotted) or (not call.has_arguments and _GENERATOR.search(dotted))
        if is_unsteady or is_starred or (module and not _is_steady(dotted, folder, entered)):
            yield dotted


def _is_steady(dotted: str, folder: str, entered: tuple[str, ...]) -> bool:
    """A module beside the notebook is steady if all its calls are."""
    top = dotted.partition(".")[0]
    if top in _STEADY or top in entered or _STEADY_CALLS.match(dotted):
        return True
    try:
        statements = _statements(Path(folder, f"{top}.py").read_text(encoding="utf-8"))
    except (OSError, ValueError, SyntaxError):
        return False
    names = {name: each.imports.get(name, "") for each in statements for name in each.code.binds}
    return not any(any(varying(each, names.get, folder, (*entered, top))) for each in statements)


@lru_cache(maxsize=64)
def _statements(source: str) -> list[StatementEffects]:
    return effects_of(source, analyse(source, str))
