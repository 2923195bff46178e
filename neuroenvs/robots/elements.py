"""XML elements whose attributes are numbers."""

from typing import Any
from xml.etree.ElementTree import Element, SubElement

import numpy as np

UNLIMITED = 1e16  # What a file says where it must give a limit, and there is none.


def add(parent: Element, tag: str, /, **attributes: Any) -> Element:
    """A new child. Its numbers are written so that they are read back exactly."""
    return SubElement(parent, tag, {key: _text(value) for key, value in attributes.items()})


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return " ".join(repr(float(x) + 0.0).removesuffix(".0") for x in np.ravel(value))
