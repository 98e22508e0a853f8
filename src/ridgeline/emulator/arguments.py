"""Checks a launch's arguments against the kernel's parameters, and puts them in its memory."""

import sys
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from ridgeline import units
from ridgeline.emulator import layout, numbers
from ridgeline.emulator.kernel import Kernel, Parameter
from ridgeline.emulator.layout import Region
from ridgeline.emulator.numbers import Array
from ridgeline.errors import InputError

# NumPy has no bfloat16 of its own, so its bits go in a uint16.
ITEMS: dict[str, np.dtype[Any]] = {
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    "bf16": np.dtype(np.uint16),
    "bool": np.dtype(bool),
}


def encoded(values: Array, item: str) -> Array:
    with np.errstate(all="ignore"):
        if item == "bf16":
            return numbers.rounded((values.astype(np.float64), None), "bf16")
        return values.astype(ITEMS[item])


def signature(kernel: Kernel) -> str:
    def spelt(parameter: Parameter) -> str:
        if parameter.is_pointer is None:
            return f"{parameter.name}: a pointer or a 64-bit integer"
        item = parameter.item or ("any" if parameter.is_pointer else f"{parameter.nbytes} bytes")
        return f"{parameter.name}: {item}{'*' * parameter.is_pointer}"

    return f"{kernel.name}({', '.join(map(spelt, kernel.parameters))})"


def regions(kernel: Kernel, args: Sequence[object], symbols: Mapping[str, object]) -> list[Region]:
    """One for each of the program's variables, parameters first, and then one for each array."""
    if len(args) != len(kernel.parameters):
        wanted = units.plural(len(kernel.parameters), "argument")
        raise InputError(f"{signature(kernel)} takes {wanted}, not {len(args)}.")
    variables, arrays = kernel.program.variables, list[Region]()
    found = []
    for parameter, arg in zip(kernel.parameters, args, strict=True):
        given = _as_array(parameter.name, arg, parameter.item)
        if parameter.is_pointer is not False and isinstance(given, np.ndarray) and (given.ndim or parameter.is_pointer):
            arrays.append(_allocation(parameter, given))
            value = layout.address_of(len(variables) + len(arrays) - 1).to_bytes(8, "little")
        else:
            value = by_value(parameter, given)
        found.append(Region(parameter.name, np.frombuffer(value, np.uint8), "const"))
    rest = list(variables.items())[len(found) :]
    if unknown := symbols.keys() - {variable.label for variable, _ in rest}:
        used = [variable.label for variable, _ in rest if not variable.name.startswith(("$", "_"))]
        listed = f"It uses {units.listing(used)}." if used else "It uses no __constant__ or __device__ variable."
        raise InputError(f"{kernel.name} doesn't use a variable {min(unknown)!r:.60}. {listed}")
    for variable, initial in rest:
        data = np.zeros(variable.nbytes, np.uint8) if initial is None else initial.copy()
        if variable.label in symbols:
            data = _symbol(variable.label, _as_array(variable.label, symbols[variable.label], "bf16"), data)
        found.append(Region(variable.label, data, variable.space))
    return found + arrays


def _as_array(name: str, given: object, item: str | None) -> object:
    """A tensor on the CPU shares its memory with the array."""
    torch = sys.modules.get("torch")
    if not torch or not isinstance(given, torch.Tensor):
        return given
    tensor = given.detach()
    if tensor.dtype == torch.bfloat16 and item in ("bf16", None):
        tensor = tensor.view(torch.uint16)
    try:
        return tensor.numpy()
    except (TypeError, RuntimeError):
        wanted = f"a tensor{f' of {item}' if item else ''} on the CPU"
        raise InputError(f"{name} needs {wanted}, not one of {tensor.dtype} on {tensor.device}.") from None


def _bytes_of(name: str, array: Array) -> Array:
    if array.dtype.hasobject or not array.dtype.isnative:
        raise InputError(f"The array for {name} has the dtype {array.dtype}, which a GPU can't read.")
    if not array.flags.c_contiguous:
        raise InputError(f"The array for {name} isn't contiguous, so no pointer describes it. Pass a .copy().")
    return np.asarray(array).reshape(-1).view(np.uint8)


def _allocation(parameter: Parameter, array: Array) -> Region:
    wanted = ITEMS.get(parameter.item or "") if parameter.is_pointer else None
    if wanted is not None and not _fits(array.dtype, wanted, parameter.item):
        fix = "bf16 (in NumPy, its bits as uint16)" if parameter.item == "bf16" else f"{parameter.item} ({wanted})"
        raise InputError(
            f"{parameter.name} points to {parameter.item}, but its array holds {array.dtype}. Give it {fix}."
        )
    return Region(parameter.name, _bytes_of(parameter.name, array), item_bytes=array.itemsize)


def _fits(given: np.dtype[Any], wanted: np.dtype[Any], item: str | None) -> bool:
    """Signs may differ, a char pointer takes anything, and 16-bit floats may come as their bits."""
    if given == wanted or item in ("i8", "u8") or (item == "bf16" and given.name == "bfloat16"):
        return True
    if given.names or given.kind == "c":  # as for a float2
        parts = [given[name].base for name in given.names] if given.names else [np.zeros(0, given).real.dtype]
        return all(part == wanted for part in parts)
    return given.itemsize == wanted.itemsize and given.kind in "iu" and (wanted.kind in "iub" or item == "f16")


def _symbol(name: str, given: object, data: Array) -> Array:
    """An array that fills the variable becomes it, and so shows what the kernel writes."""
    if not isinstance(given, np.ndarray | np.generic):
        raise InputError(f"{name} needs a NumPy array or scalar, whose dtype says how to store it.")
    values = _bytes_of(name, np.asarray(given))
    if len(values) > len(data):
        raise InputError(f"{name} has {len(data):,} bytes, and its values have {len(values):,}. Check their dtype.")
    data[: len(values)] = values
    return values if len(values) == len(data) and values.flags.writeable else data


def by_value(parameter: Parameter, given: object) -> bytes:
    name, item, size = parameter.name, parameter.item, parameter.nbytes
    if given is None and (parameter.is_pointer is not False or item is None):
        return bytes(size)
    if parameter.is_pointer:
        wanted = f"an array of {item}" if item else "an array"
        raise InputError(f"{name} is a pointer, so it needs {wanted}, not {given!r:.40}.")
    if item is None and isinstance(given, bytes | np.ndarray | np.generic):  # a struct or a vector, by value
        if len(packed := given if isinstance(given, bytes) else given.tobytes()) != size:
            raise InputError(f"{name} takes {size} bytes by value, and what was given has {len(packed):,}.")
        return packed
    if item is None and parameter.is_struct and size > 1:  # an empty struct takes a byte, and any number will do
        raise InputError(f"{name} is a struct of {size} bytes. Give an array of that size, with its members.")
    if isinstance(given, np.ndarray | np.generic) and not given.ndim:
        given = given.item()
    if not isinstance(given, Real):
        what = "an array" if isinstance(given, np.ndarray) else f"{given!r:.40}"
        raise InputError(f"{name} is a single {item or 'value'}, so it needs a number, not {what}.")
    item = item or f"{'u' if isinstance(given, Integral) else 'f'}{8 * size}"  # an enum, or PTX's untyped bits
    if item not in ITEMS or (bits := _packed(given, item)) is None:
        shown = "so large a number" if isinstance(given, int) and given.bit_length() > 128 else f"{given!r:.40}"
        raise InputError(f"{name} is {parameter.item or f'{size} bytes'}, which can't hold {shown}.")
    return bits


def _packed(number: Any, item: str) -> bytes | None:
    """None if it doesn't fit. An unsigned type takes a negative number, as in C."""
    if isinstance(number, Integral) and abs(int(number)) >= 2**1023:
        return None
    if "f" in item:
        return encoded(np.array([float(number)]), item).tobytes()
    if not float(number).is_integer():
        return None
    whole, size = int(number), ITEMS[item].itemsize
    if item == "bool":
        return bytes([bool(whole)])
    values = 256**size
    limit = values // 2 if item.startswith("i") else values
    return (whole % values).to_bytes(size, "little") if -values // 2 <= whole < limit else None
