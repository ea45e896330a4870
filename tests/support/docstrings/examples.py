"""Finds the examples in an imported library's docstrings. One docstring is one example, and a statement is a cell."""

import ast
import builtins
import doctest
import importlib
import re
import sys
import types
import warnings
from contextlib import suppress

# The modules to import besides each library's own. Those with few examples come first: the rest make up the count.
LIBRARIES = {
    "stdlib": "_pydecimal collections difflib enum fractions heapq inspect ipaddress json statistics string typing",
    "toolz": "",
    "pyproj": "",
    "zarr": "",
    "statsmodels": "statsmodels.api",
    "geopandas": "",
    "shapely": "shapely.ops",
    "skimage": "skimage.measure skimage.morphology skimage.transform skimage.filters skimage.feature skimage.util",
    "xarray": "",
    "pyarrow": "pyarrow.compute",
    "mpmath": "",
    "dask": "dask.array dask.bag dask.dataframe",
    "astropy": "astropy.coordinates astropy.modeling.models astropy.nddata astropy.stats astropy.timeseries",
    "jax": "jax.scipy",
    "torch": "",
    "sklearn": "sklearn.ensemble sklearn.cluster sklearn.compose sklearn.feature_extraction sklearn.feature_selection",
    "scipy": "scipy.stats scipy.signal",
    "networkx": "",
    "polars": "",
    "sympy": "sympy.combinatorics sympy.stats",
    "pandas": "",
    "numpy": "numpy.ma numpy.polynomial numpy.random numpy.fft",
}
# What docstrings use without importing it.
CUSTOMARY = {
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "pl": "import polars as pl",
    "pa": "import pyarrow as pa",
    "xr": "import xarray as xr",
    "nx": "import networkx as nx",
    "da": "import dask.array as da",
    "jnp": "import jax.numpy as jnp",
    "sm": "import statsmodels.api as sm",
    "u": "import astropy.units as u",
    "plt": "import matplotlib.pyplot as plt",
    "nn": "from torch import nn",
    "F": "import torch.nn.functional as F",
}
_LEAVES_THE_MACHINE = re.compile(
    r"\+SKIP|://|localhost|\d+\.\d+\.\d+\.\d+:\d|\b(url\w*|host\w*|s3\w*|gcs\w*|remote|socket|requests|Client|hub)\b"
    r"|download|fetch_|get_rdataset|datasets\.|skimage\.data|import data|distributed|from_name|of_site|of_address"
    r"|subprocess|os\.system|popen|clipboard|browser|\binput\(|\bhelp\(|^\s*>>> [!%]",
    re.IGNORECASE | re.MULTILINE,
)

# Two plain runs may well find the same bytes in memory that nothing has set.
_UNINITIALISED = re.compile(r"\bempty(_like|_strided|_permuted)?\(|ndarray\(shape")


def find(library):
    """The cells of each example, by the name of what it documents. The first imports what the rest take as given."""
    extra = LIBRARIES.get(library, "").split()
    packages = extra if library == "stdlib" else [library]
    for module in (*packages, *extra):
        importlib.import_module(module)
    found, seen = {}, set()
    for module in sorted(name for name in sys.modules if name.partition(".")[0] in packages):
        for name, text in _docstrings(sys.modules[module], packages):
            if ">>>" in text and text not in seen:
                seen.add(text)
                if cells := _statements(text):
                    found[f"{module}.{name}"] = [_imports(cells, module), *cells]
    return found


def _docstrings(module, packages):
    members = sorted(getattr(module, "__dict__", {}).items())
    with warnings.catch_warnings(action="ignore"):
        for name, member in members:
            with suppress(Exception):
                home = member.__name__ if isinstance(member, types.ModuleType) else getattr(member, "__module__", None)
                if (home or module.__name__).partition(".")[0] not in packages:
                    continue
                inner = sorted(vars(member).items()) if isinstance(member, type) else ()
                for path, each in ((name, member), *((f"{name}.{key}", value) for key, value in inner)):
                    if isinstance(each.__doc__, str) and each.__doc__ != type(each).__doc__:
                        yield path, each.__doc__


def _statements(text):
    try:
        parsed = doctest.DocTestParser().get_examples(text)
        # The text around an example may well cite a URL.
        code = "\n".join(re.findall(r"^\s*(?:>>>|\.\.\.) .*", text, re.MULTILINE))
        cells = [each.source for each in parsed if not each.exc_msg and ast.parse(each.source).body]
    except (SyntaxError, ValueError):
        return []
    return [] if _LEAVES_THE_MACHINE.search(code) or _UNINITIALISED.search(code) else cells


def _imports(cells, module):
    used, bound = set(), set(vars(builtins))
    for node in ast.walk(ast.parse("".join(cells))):
        if isinstance(node, ast.Name):
            (used if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            bound.add(node.name)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
    homes, lines = (module, module.partition(".")[0]), []
    for name in sorted(used - bound):
        if home := next((each for each in homes if name in vars(sys.modules[each])), None):
            lines.append(f"from {home} import {name}")
        elif name in CUSTOMARY or name in sys.modules:
            lines.append(CUSTOMARY.get(name, f"import {name}"))
    return "\n".join(lines) or "pass"
