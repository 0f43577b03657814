"""Ways to score a corpus, a file each. The engine and the contract tests find them here."""

import pkgutil
from functools import cache
from importlib import import_module

from dhd.search.scorers.base import Scorer


@cache
def all_scorers() -> list[type[Scorer]]:
    """Every class of this package that answers some options."""
    modules = (
        import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    members = (member for module in modules for member in vars(module).values())
    classes = (m for m in members if isinstance(m, type) and issubclass(m, Scorer) and m.options)
    return list(dict.fromkeys(classes))
