"""Numbers that stand for no reading, such as an instrument's code for overload."""

from collections.abc import Sequence

import numpy as np

from neuroenvs.arrays import Array, Flags, Integers
from neuroenvs.data.logs.channels import MESSAGE, Channel

_HUGE = 1e30  # As SCPI's 9.9e37 is, and no measurement.
_USUAL = -9999
_NINES = [sign * (10.0**k - d) for sign in (1, -1) for k in range(2, 8) for d in (1, 0.1)]
_ENDS = [-127, 32767, -32767, -32768, 65535, 2**31 - 1, -(2**31), 2**32 - 1]  # Of integer types.
_CODES = [*_NINES, *_ENDS, -999.25, -273.15, 888.8, 8888]
_FEWEST_SPIKES, _SPIKE = 3, 10


def without_codes(
    channel: Channel, values: Array, lines: Integers, given: Sequence[float] | None
) -> tuple[Array, str]:
    """The values with NaN for the codes, and a note on those. Doubtful ones are refused.

    The codes that are `given` take the place of −9999, and nothing is then refused.
    """
    usual = given is None and max(np.fmax.reduce(values), -np.fmin.reduce(values)) >= 99
    codes = np.abs(values) >= _HUGE
    for code in given or []:  # As nearly as float32 holds it.
        codes |= np.abs(values - code) <= 6e-8 * abs(code)
    doubtful = _doubtful(values, codes) if usual else np.zeros(len(values), bool)
    codes |= doubtful & (values == _USUAL) & _apart(values, values == _USUAL, doubtful | codes, 3)
    kept = np.where(codes, np.nan, values) if codes.any() else values
    doubtful &= ~codes
    if given is None and not doubtful.any():
        field = channel.vector * (channel.table.row == MESSAGE)
        doubtful = _spikes(kept, field == "position")
        if field in ("position", "velocity") and _jumps_to(kept, kept == 0, 2 * _FEWEST_SPIKES):
            doubtful |= kept == 0

    def where(flags: Flags) -> str:
        places = ", ".join(map(str, lines[flags][:5])) + ", …" * int(flags.sum() > 5)
        return f"{values[flags][0]:.10g} in {channel.label} at {channel.table.row} {places}"

    if doubtful.any():
        raise ValueError(
            f"{channel.table.place}: {where(doubtful)} is unlike the values around it, as a code "
            "for no reading or a second publisher's is: name such codes with missing= (--missing), "
            "or give missing=[] (--missing none) if every value is real"
        )
    return kept, f"left out {where(codes)}, as an instrument's code" if codes.any() else ""


def _doubtful(values: Array, codes: Flags) -> Flags:
    """Well-known codes that stand out, and a huge value that stands far out."""
    found = np.zeros(len(values), bool)
    known, sizes = np.isin(values, _CODES), np.where(codes, 0, np.nan_to_num(np.abs(values)))
    for code in np.unique(values[known]):
        own, odd = values == code, known | codes
        alone = code <= _USUAL and np.mean(values % 1 > 0) > 0.5
        sudden = abs(code) >= 999 and _apart(values, own, odd, 0) and _jumps_to(values, own, 1)
        found |= own & (alone or sudden or _apart(values, own, odd, 3))
    largest = (sizes == sizes.max()) & (sizes >= 999)
    odd = largest | found | codes
    varied = len(np.unique(values[~odd & ~np.isnan(values)][:: 1 + len(values) // 1000])) > 1
    return found | (largest & (varied and _apart(values, largest, odd, 100)))


def _apart(values: Array, own: Flags, odd: Flags, factor: float) -> bool:
    """Whether some values lie many ranges beyond the others. One of two usual levels does not."""
    others = values[~odd & ~np.isnan(values)]
    if not own.any() or not len(others) or not (np.ptp(others) or own.mean() < 0.1):
        return False
    code = values[own][0]
    return bool(abs(code - code.clip(others.min(), others.max())) > factor * np.ptp(others))


def _jumps_to(values: Array, own: Flags, times: int) -> bool:
    """Whether a signal comes to these rows and leaves them faster than it ever moves otherwise."""
    steps, own = np.abs(np.diff(values[known := ~np.isnan(values)])), own[known]
    edges = own[1:] != own[:-1]
    largest = steps[~edges].max(initial=0)
    return bool(edges.sum() >= times and 0 < 1.5 * largest < np.median(steps[edges]))


def _spikes(values: Array, shared: bool) -> Flags:
    """Rows that keep leaving a smooth signal, on a topic that two nodes may have `shared`."""
    found, known = np.zeros(len(values), bool), np.flatnonzero(~np.isnan(values) & shared)
    if len(x := values[known]) > 2 * _FEWEST_SPIKES:
        before, after, across = x[1:-1] - x[:-2], x[1:-1] - x[2:], np.abs(x[2:] - x[:-2])
        least = max(_SPIKE * np.quantile(across, 0.3), 0.01)  # Radians or metres.
        found[known[1:-1]] = (before * after > 0) & (np.abs(before) > least + _SPIKE * across)
    return found & (found.sum() >= _FEWEST_SPIKES)
