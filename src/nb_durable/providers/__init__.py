"""Ready-made `durable.write` functions, each with its lookup: `github` and `linear`."""

from importlib.util import find_spec

if not find_spec("httpx"):
    raise ImportError('nb_durable.providers needs httpx. Run `pip install "nb-durable[providers]"`.')

from nb_durable.providers import github, linear
from nb_durable.providers.service import ServiceError

__all__ = ["ServiceError", "github", "linear"]
