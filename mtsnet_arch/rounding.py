"""Whole-number division that rounds up."""


def ceil_div(size: int, step: int) -> int:
    return (size + step - 1) // step


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def even_part(size: int, most: int) -> int:
    """The size of the fewest equal parts, none over `most`, that cover `size`."""
    return ceil_div(size, ceil_div(size, most))
