"""Sizes, shares and speeds, as they are typed and as they are shown."""

import re
from typing import Any, TypedDict

# As in HTCondor and `df -h`, each is 1024 of the one before.
UNITS = ("B", "KB", "MB", "GB", "TB", "PB")


class Amount(TypedDict):
    """A fixed number, or a share of a whole that only the node knows."""

    fixed: float
    percent: float


def of(amount: Amount, whole: float) -> float:
    return amount["fixed"] or amount["percent"] * whole / 100


def split(value: Any) -> tuple[float, str]:
    """The number and the unit, in upper case; the unit is "?" if there is no number."""
    found = re.fullmatch(r"\s*([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*(\S*)\s*", str(value))
    return (float(found[1]), found[2].upper()) if found else (0, "?")


def size(value: Any) -> float:
    number, unit = split(value)
    prefix = re.sub(r"(?<=.)IB$|B$", "", unit) + "B"
    if prefix not in UNITS or (number and not unit):
        raise ValueError('a size with its unit, such as "20GB"')
    return float(number * 1024 ** UNITS.index(prefix))


def size_or_share(value: Any) -> Amount:
    number, unit = split(value)
    if unit == "%" and number <= 100:
        return Amount(fixed=0, percent=number)
    try:
        return Amount(fixed=size(value), percent=0)
    except ValueError as expected:
        raise ValueError(f'{expected}, or a share such as "5%"') from None


def count_or_share(value: Any) -> Amount:
    number, unit = split(value)
    if unit not in ("", "%") or (unit and number > 100):
        raise ValueError('a number such as 100000, or a share such as "5%"')
    return Amount(fixed=0 if unit else number, percent=number if unit else 0)


def speed(value: Any) -> float:
    """In bits a second."""
    number, unit = split(value)
    if not re.fullmatch(r"[MG](B|BIT|BE)?(PS|/S|/SEC)?", unit):
        raise ValueError('a speed with its unit, such as "25Gb/s" or "1000Mb/s"')
    return number * (1e9 if unit[0] == "G" else 1e6)


def shown(size: float) -> str:
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(UNITS) - 1)
    return f"{round(size / 1024**power, 1):g} {UNITS[power]}"
