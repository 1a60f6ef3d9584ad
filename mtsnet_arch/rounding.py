"""Whole-number division that rounds up."""


def ceil_div(size: int, step: int) -> int:
    return (size + step - 1) // step


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def rescale(size: int, window: int, out_window: int) -> int:
    """What a side becomes when each of its windows is resized."""
    return size if window == out_window else ceil_div(size * out_window, window)


def even_part(size: int, most: int) -> int:
    """The size of the fewest equal parts, none over `most`, that cover `size`."""
    return ceil_div(size, ceil_div(size, most))
