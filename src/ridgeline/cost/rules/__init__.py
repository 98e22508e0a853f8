"""The built-in rules, a file for each family of ops. Importing them registers them."""

from importlib import import_module
from pkgutil import iter_modules

for family in iter_modules(__path__):
    import_module(f"{__name__}.{family.name}")
