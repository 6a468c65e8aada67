"""Working through something long a piece at a time."""


def strips(length: int, size: int) -> list[slice]:
    """Slices that cover `length` items, `size` to each, or one if `size` is less."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
