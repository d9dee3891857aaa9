"""Validation of numeric parameters and of the keys of config files."""

from collections.abc import Iterable, Sequence

from sumpick.errors import UserError


def validate_range(interval: str, **values: float | None) -> None:
    """Raise `UserError` for the first of `values` outside `interval`, such as "[0, 1)". None is skipped; NaN fails."""
    low, high = map(float, interval[1:-1].split(","))
    for name, value in values.items():
        if (
            value is None
            or low < value < high
            or (value, interval[0]) == (low, "[")
            or (value, interval[-1]) == (high, "]")
        ):
            continue
        is_too_low = value <= low and high == float("inf")
        constraint = f"{'>=' if interval[0] == '[' else '>'} {low:g}" if is_too_low else f"in {interval}"
        raise UserError(f"`{name}` must be {constraint}, got {value}.")


def validate_keys(location: str, keys: Iterable[object], allowed: Sequence[str]) -> None:
    """Raise `UserError` if any of `keys`, read from the file or section `location`, is not in `allowed`."""
    if unknown := [str(key) for key in keys if key not in allowed]:
        raise UserError(f"{location} does not support `{'`, `'.join(unknown)}`. Its keys are {', '.join(allowed)}.")
