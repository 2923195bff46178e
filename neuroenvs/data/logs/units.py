"""Units: finding one in a name, and what pint says that it means."""

import functools
import re
from typing import Any, NamedTuple

_LENGTH = (
    r"[kcmµμun]?m|(?:kilo|centi|milli|micro|nano)?met(?:er|re)s?|microns?|inch(?:es)?|in|ft|feet"
)
_ANGLE = (
    r"(?:[mµμu]|milli|micro)?(?:deg(?:rees?)?|rad(?:ians?)?)|[°º˚]|rev(?:olution)?s?|turns"
    r"|arc(?:min|sec)|grad"
)
_PIXELS = r"px|pix(?:els?)?"
_SECONDS = r"[mµμun]?s(?:ecs?)?|(?:milli|micro|nano)?seconds|millis|micros|minutes|hours|days"
_WORD = (
    rf"(?:{_LENGTH}|{_ANGLE}|{_PIXELS}|counts?|cts|ticks?|steps)(?:(?:[/_]|_per_|p)?s(?:ec)?)?"
    rf"|{_SECONDS}|n[·*.]?m|rp[ms]|dps"
)
"""The units that are safe to see in the last word of a name. Pint would see one in "z_foot"."""
_PLACES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # A number in brackets is an index.
        r"(.*?)\s*[(\[{（［](?!\d+[)\]}])([^()\[\]{}（）［］]*)[)\]}）］]([^()\[\]]*)",
        rf"(.+?)(?:\s+in\s+|\s*/\s*|,?[\s_]|(?-i:(?<=[a-z])(?=[A-Z][a-z])))({_WORD})()",
        r"(.+?)\s+(?:in|/)\s+(\S+)()",
        r"(t|.*time.*?)[\s_/](mins?|h|hrs?|hour|day)()",
        rf"(?=((?:..)+.?$))({_WORD})()",
    )
]
_ANGLE_NAMES = re.compile(r"theta|phi|ang|θ|φ|q(?![a-z])", re.IGNORECASE)
_NO_UNIT = ("", "-", "--", "–", "—", "none", "n/a", "na", "nan")
_SPELLINGS = {
    "[º˚]": "°",
    r"\b(?:revs?|rot|rotations?)\b|^r(?=/)": "turn",
    r"\brads\b": "rad",
    "^dps$": "deg/s",
    r"(?:_per_|_|(?<=[a-z]{2})p)(?=s(?:ec)?$)": "/",
    r"\.$": "",
}
_METRIC = ("meter", "radian", "degree", "second")
_TRUSTED = re.compile(
    "micron|angstrom|inch|thou|foot|yard|mile|turn|grade|(?:milli)?arc.*|minute|hour|day|.*_per_.*"
)
"""Pint also knows lengths called rod, link and hand, which a log means otherwise."""
_KINDS = {
    "radian": "angle",
    "meter": "length",
    "second": "time",
    "radian / second": "angle rate",
    "meter / second": "length rate",
}
_SI = {"s": "time", "m": "length", "rad": "angle", "m/s": "length rate", "rad/s": "angle rate"}
_SI["Nm"] = "other"


class Unit(NamedTuple):
    """What a unit measures, and its size in SI units.

    The kinds are "angle" and "length", those with " rate", "time", "pixels", "other" for what is
    none of these or is unknown, and "" for no unit.
    """

    kind: str
    size: float = 1.0


def split(name: str) -> tuple[str, str]:
    """A column's name without its unit, and the unit."""
    found = next(filter(None, (place.fullmatch(name[:300]) for place in _PLACES)), None)
    if not found:
        return name, ""
    before, unit, after = found.groups()
    if name.endswith(unit) and unit.lower() in ("m", "in"):  # Or a motor, and an input.
        if _ANGLE_NAMES.match(name) and not (unit == "m" and name[0] in "qQ"):
            return name, ""
        if unit.lower() == "in":
            return name, "in?"
    return (before + after).strip(), unit.strip()


@functools.cache
def _registry() -> Any:
    import pint  # It takes half a second, which a log in SI units does not need.

    return pint.UnitRegistry()


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Unit:
    """The meaning of a unit as people write it, which may have a factor: "turn/4096"."""
    text = text.strip() if text.strip() == "Nm" else text.strip().lower()
    if text in _NO_UNIT:
        return Unit("")
    if text in _SI:
        return Unit(_SI[text])
    if re.fullmatch(rf"(?:{_PIXELS})(?:[/_]?s)?", text):
        return Unit("pixels")
    for spelling, meaning in _SPELLINGS.items():
        text = re.sub(spelling, meaning, text)
    # A grad is a degree in German, and pint works out any tower of powers that it is given.
    if re.search(r"\bgrad|\?|(?:\^|\*\*).*(?:\^|\*\*)|\d{10}", text) or len(text) > 40:
        return Unit("other")
    try:
        quantity = _registry().Quantity(text)
        names = [_registry().parse_unit_name(name)[0] for name, _ in quantity.unit_items()]
        root = quantity.to_root_units()
        size = float(root.magnitude)
    except Exception:  # Pint's parser lets the errors of Python's own through.
        return Unit("other")
    trusted = all(n in _METRIC or (_TRUSTED.fullmatch(n) and not prefix) for prefix, n, _ in names)
    kind = _KINDS.get(str(root.units))
    return Unit(kind, size) if kind and trusted and 0 < abs(size) < 1e9 else Unit("other")


def parse_rate(text: str) -> Unit:
    """The unit of a velocity, where "mm" and "mms" can only mean mm/s."""
    for reading in (text, f"{text}/s", re.sub(r"s(?:ec)?$", "/s", text)):
        if (unit := parse(reading)).kind in ("", "pixels", "angle rate", "length rate"):
            return Unit(unit.kind.removesuffix(" rate"), unit.size)
    return Unit("other")
