"""How many steps each stage looks at. They follow the data's step, through its periods."""

from mixcast.errors import InputError

MOST_SPAN = 4_032
LONGEST_CONTEXT = 10_000
_MOST_HISTORY = 40_000
_MOST_CONTEXT = 4_032


def context_steps(periods: dict[str, float], span: int) -> int:
    """What a forecast is conditioned on: eight weeks below a day, and 1,344 steps above."""
    usual = 8 * periods["week"] if "day" in periods else 1_344
    return max(round(min(max(usual, 1_344, 6 * span), _MOST_CONTEXT)), 2 * span)


def history_steps(periods: dict[str, float], context: int) -> int:
    """What a fit reads: four years, within what a block can hold."""
    return max(round(min(4 * periods.get("year", 1), _MOST_HISTORY)), 4 * context)


def kernel_steps(context: int) -> int:
    """The latest part of the history, which the basis and the kernels are fitted to."""
    return round(6.5 * context)


def check(context: int, span: int) -> None:
    if span > MOST_SPAN:
        raise InputError(
            f"--horizon reaches {span:,} steps ahead, and the limit is {MOST_SPAN:,}. Shorten it, "
            "or average the data to a longer step."
        )
    if not 8 <= context <= LONGEST_CONTEXT:
        raise InputError(f"--context is {context:,} steps. Give from 8 to {LONGEST_CONTEXT:,}.")
