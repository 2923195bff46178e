"""Units: finding one in a name, and what pint says that it means."""

import functools
import re
from typing import Any, NamedTuple, TypeAlias

_LENGTH = (
    r"[kdcmµμun]?m|(?:kilo|centi|milli|micro|nano)?met(?:er|re)s?|microns?|inch(?:es)?|in|ft|feet"
    r"|yd|yards?"
)
_ANGLE = (
    r"(?:[mµμu]|milli|micro)?(?:deg(?:rees?)?|rad(?:ians?)?)|[°º˚]|rev(?:olution)?s?|turns"
    r"|rotations|arc(?:min|sec)|grad"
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
        r"(.+?)\s*\[([^\d\]][^\]]*)\](\s*\(.*\))",  # A remark may follow: "x [mm] (raw)".
        # A number in brackets is an index.
        r"(.*?)\s*[(\[{（［](?!\d+[)\]}])([^()\[\]{}（）［］]*)[)\]}）］]([^()\[\]]*)",
        rf"(.+?)(?:\s+in\s+|\s*/\s*|,?[\s_:-]|(?=°)|(?-i:(?<=[a-z])(?=[A-Z][a-z])))({_WORD})()",
        r"(.+?)\s+(?:in|/)\s+(\S+)()",
        r"(t|.*time.*?|elapsed|zeit|temp[os]|tiempo)(?:[\s_/.-]|(?<=time))"
        r"(min(?:ute)?s?|h|hrs?|hour|day|weeks?|[mun]s(?=_))(_.*|)",
        r"(.+?)[_. ](mm|cm|[µμu]m|m?deg(?:rees)?|mrad|radians|revs?)([_.\d].*|)",  # "q_deg_1".
        r"(.+?)_(rad)(_(?:\d+|[a-z]{4,}))",
        r"()(mm|m?deg(?:rees)?)([_. ].+)",
        rf"(?=((?:..)+.?$))({_WORD})()",
    )
]
_HINT = re.compile(
    rf"[_. ](?:(?:{_LENGTH}|m?deg|adc|counts?|ticks?|volts?|voltage)(?<!_in)(?=[_. \d]|$)"
    r"|(?:turn|rot|cycles?|gon|pulses|enc|lsb|pct|percent|(?-i:m?V))[_\d]*$)"
    r"|(?:deg|(?<=[xyz\d])mm)>?$",
    re.IGNORECASE,
)
"""A word after the first that may be a unit, though `split` cannot be sure."""
_TORQUES = re.compile("torq|tau|moment", re.IGNORECASE)
_ANGLE_NAMES = re.compile(r"theta|phi|ang|θ|φ|q(?![a-z])", re.IGNORECASE)
_NO_UNIT = ("", "-", "--", "–", "—", "none", "n/a", "na", "nan", "1")
_SPELLINGS = {
    "[º˚]": "°",
    r"\b(?:revs?|rot|rotations?)\b|^r(?=/)": "turn",
    r"\brads\b": "rad",
    "^dps$": "deg/s",
    r"(?:_per_|_|(?<=[a-z]{2})p)(?=s(?:ec)?$)": "/",
    r"\.$| since .*": "",
    r"[ .·*]?s-1$": "/s",
}
_METRIC = ("meter", "radian", "degree", "second")
_TRUSTED = re.compile(
    "micron|angstrom|inch|thou|foot|yard|mile|turn|grade|(?:milli)?arc.*|minute|hour|day|week|.*_per_.*"
)
"""Pint also knows lengths called rod, link and hand, which a log means otherwise."""
_DOUBTFUL = re.compile(
    r"\bgrad|\?|[a-z°] ?[*×] ?1[0e]|(?:\^|\*\*).*(?:\^|\*\*)|\d{10}|.{41}", re.DOTALL
)
"""A grad is a degree in German, "rad×1000" may mean mrad, and pint works out towers of powers."""
_KINDS = {
    "radian": "angle",
    "meter": "length",
    "second": "time",
    "radian / second": "angle rate",
    "meter / second": "length rate",
}
_SI = {"s": "time", "m": "length", "rad": "angle", "m/s": "length rate", "rad/s": "angle rate"}


Stated: TypeAlias = tuple[str, bool]
"""The unit of a column as it was read, or "", and whether it was rescaled to metres."""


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
        hint = _HINT.search(name)
        word = hint[0].strip("_. 0123456789") if hint else ""
        return name, f"{word}?" * bool(word and not (word == "m" and _ANGLE_NAMES.match(name)))
    before, unit, after = found.groups()
    if name.endswith(unit) and unit.lower() in ("m", "in"):  # Or a motor, and an input.
        if _ANGLE_NAMES.match(name) and not (unit == "m" and name[0] in "qQ"):
            return name, ""
        if unit.lower() == "in":
            return name, "in?"
    if unit.lower() == "rev" and after:  # Or a revolute joint.
        return name, "rev?"
    if unit == "nm" and _TORQUES.search(name):
        unit = "Nm"
    elif unit == "nm" and name.endswith(unit):  # Or N·m.
        unit = "nm?"
    return (before + after).strip(" _." if after else None), unit.strip()


@functools.cache
def _registry() -> Any:
    import pint  # It takes half a second, which a log in SI units does not need.

    return pint.UnitRegistry()


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Unit:
    """The meaning of a unit as people write it, which may have a factor: "turn/4096"."""
    if re.fullmatch("[NAFPT][mM]|[mµμunp]M", text.strip()):  # Such as N·m, or a concentration.
        return Unit("other")
    text = text.strip().lower()
    if text in _NO_UNIT or re.fullmatch(r"h+:m+:s+[.0f]*", text):  # Or a cell's format.
        return Unit("")
    if shown := re.fullmatch(r"(h+:m+)|m+:s+[.0f]*", text):
        return Unit("time", 60.0 if shown[1] else 1.0)
    if text in _SI:
        return Unit(_SI[text])
    if re.fullmatch(rf"(?:{_PIXELS})(?:[/_]?s)?", text):
        return Unit("pixels")
    for spelling, meaning in _SPELLINGS.items():
        text = re.sub(spelling, meaning, text)
    if _DOUBTFUL.search(text):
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


def agree(first: Stated, second: Stated) -> bool:
    """Whether two columns can hold the same quantity in the same unit."""
    if not (first[0] and second[0]):
        return not (first[1] or second[1])
    a, b = (re.sub(r"[\s·*._?-]", "", text) for text, _ in (first, second))
    if a == b or (a.lower() == b.lower() and not re.match("[mMpP].", a)):
        return True
    try:
        one, other = (re.sub(r"N[\s·*._-]?m", "N*m", text) for text, _ in (first, second))
        return bool(abs(_registry().Quantity(1, one).to(other).magnitude - 1) < 1e-9)
    except Exception:
        return False


def kind_of(cell: str) -> str:
    """What a cell measures if it holds a known unit, which may be in brackets, or else ""."""
    return parse(cell.strip("()[] ")).kind.replace("other", "")


def parse_rate(text: str) -> Unit:
    """The unit of a velocity, where "mm" and "mms" can only mean mm/s."""
    if text.strip() == "1/s":  # Radians or turns: it is checked against its position.
        return Unit("")
    for reading in (text, f"{text}/s", re.sub(r"s(?:ec)?$", "/s", text)):
        if (unit := parse(reading)).kind in ("", "pixels", "angle rate", "length rate"):
            return Unit(unit.kind.removesuffix(" rate"), unit.size)
    return Unit("other")
