"""A continuous range, as a fine list of round values that a person can read and type."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

from autotune.errors import ConfigError

# Neighbours then differ by far less than any search can tell apart.
_LEAST_VALUES = 50


def continuous_values(low: Decimal, high: Decimal, log: bool) -> list[Decimal]:
    """In rising order, with both ends. A slightly wider range has the same values and more."""
    if log and low <= 0:
        raise ConfigError(f"needs a min above 0 for a log scale, not {low}.")
    if low == high:
        return [low]
    inner = _by_digits(low, high) if log and high >= 10 * low else _by_step(low, high)
    return sorted({low, high, *(value for value in inner if low < value < high)})


def _by_step(low: Decimal, high: Decimal) -> list[Decimal]:
    step = Decimal(10) ** ((high - low) / _LEAST_VALUES).adjusted()
    first = int((low / step).to_integral_value(ROUND_CEILING))
    last = int((high / step).to_integral_value(ROUND_FLOOR))
    return [step * index for index in range(first, last + 1)]


def _by_digits(low: Decimal, high: Decimal) -> list[Decimal]:
    """Numbers of two digits, about 6% apart, so that each decade has an even spread."""
    digits = sorted({round(10 ** (1 + index / 40)) for index in range(40)})
    decades = range(low.adjusted(), high.adjusted() + 1)
    return [Decimal(own).scaleb(decade - 1) for decade in decades for own in digits]
