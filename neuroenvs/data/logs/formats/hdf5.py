"""HDF5 files, and MATLAB's version 7.3, which keeps cells and struct arrays as references."""

import itertools
import re
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from neuroenvs.data import units
from neuroenvs.data.logs.channels import Channel, check_size
from neuroenvs.data.logs.formats import trees

_MOST_NODES, _LONGEST_TEXT = 200_000, 1000


def channels(path: Path) -> list[Channel]:
    """Every data set, with the unit in its attributes or its group's. Links are not followed."""
    visits = itertools.count()

    def read(name: str) -> Any:
        with h5py.File(path, "r") as file:
            values, given = file[name][()], dict(file[name].attrs)
        # These are netCDF's. A value that stands for none is not unpacked.
        codes = [c for key in ("_FillValue", "missing_value") for c in np.ravel(given.get(key, []))]
        scale, offset = given.get("scale_factor", 1), given.get("add_offset", 0)
        if values.dtype.kind in "iuf" and (missing := np.isin(values, codes)).any():
            values = np.where(missing, np.nan, values)
        return values if (scale, offset) == (1, 0) else values.astype(float) * scale + offset

    def tree(node: Any, above: tuple[Any, ...]) -> Any:
        check_size(path, next(visits), _MOST_NODES, "groups and data sets")
        kind = _text(node.attrs.get("MATLAB_class", ""))
        if isinstance(node, h5py.Group):
            names = [n for n in node if isinstance(node.get(n, getlink=True), h5py.HardLink)]
            names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
            own = {n: node[n] for n in names if not n.startswith("#") and node[n] not in above}
            fields = {name: tree(child, (*above, node)) for name, child in own.items()}
            cells = own and not any("MATLAB_class" in child.attrs for child in own.values())
            if kind == "struct" and cells:
                entries = zip(*fields.values(), strict=True)
                return [dict(zip(fields, entry, strict=True)) for entry in entries]
            return _with_units(node, fields)
        if not isinstance(node, h5py.Dataset) or not node.size or node.attrs.get("MATLAB_empty"):
            return None
        if h5py.check_ref_dtype(node.dtype):
            check_size(path, node.size, _MOST_NODES, "cells")
            return [tree(node.file[reference], above) for reference in node[()].ravel()]
        if kind == "char":
            return "".join(map(chr, node[()].ravel())) if node.size < _LONGEST_TEXT else None
        if node.external or node.is_virtual:
            return None
        return trees.Stored(node.shape, node.dtype, partial(read, node.name), _unit(node))

    with h5py.File(path, "r") as file:
        return trees.channels(path, tree(file, ()))


def _unit(node: Any, prefix: str = "") -> str:
    """The node's attribute "unit" or "units", in any case and after the prefix."""
    names = [f"{prefix}{word}".lower() for word in ("unit", "units")]
    return next((_text(node.attrs[name]) for name in node.attrs if name.lower() in names), "")


def _with_units(group: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """Give a data set "q" that states no unit its group's attribute "q_units", or else "units".

    The latter is for the clocks if it is a time, and else for the other data sets. If several of
    those stand at the root or beside a clock, it may not be meant for all, and is marked "?".
    """
    bare = {n: f for n, f in fields.items() if isinstance(f, trees.Stored) and not f.unit}
    shared = _unit(group) if units.kind_of(_unit(group)) else ""
    timed = units.kind_of(shared) == "time"
    covered = [name for name in bare if bool(trees.CLOCK.search(name)) == timed]
    mixed = group.name == "/" or any(map(trees.CLOCK.search, fields))
    if shared and mixed and len(covered) > 1 and not timed:
        shared = "" if units.parse(shared) == units.Unit("angle") else f"{shared}?"
    return fields | {
        name: stored._replace(unit=_unit(group, f"{name}_") or shared * (name in covered))
        for name, stored in bare.items()
    }


def _text(attribute: Any) -> str:
    """An attribute's text. Several different units, one for each column, are not understood."""
    words = (
        w.decode(errors="replace") if isinstance(w, bytes) else str(w) for w in np.ravel(attribute)
    )
    return "? ".join(dict.fromkeys(words))
