"""A folder for each op, with its rungs in C, CUDA and Triton. Importing this registers their cost rules.

In a folder, `__init__` has the op's Problem and its cost, and is free of torch. `kernel` has the rest: the
reference, the function that runs the top rung, and the ladder's Contenders, in a variable named as the Problem's is.
"""

import inspect
import pkgutil
from dataclasses import replace

from ridgeline.kernels.folders import Problem, module


def discover() -> dict[str, Problem]:
    found = {}
    for folder in pkgutil.iter_modules(__path__):
        for variable, problem in inspect.getmembers(module(folder.name), lambda each: isinstance(each, Problem)):
            name = variable.lower().replace("_", "-")
            found[name] = replace(problem, name=name, folder=folder.name)
    return found


PROBLEMS = discover()


def find(name: str) -> Problem | None:
    spelled = name.strip().lower().replace("_", "-")
    return next((problem for problem in PROBLEMS.values() if spelled in (problem.name, *problem.aliases)), None)
