"""What the tests of kernels share: the comparison, and a quicker Triton interpreter."""

import dataclasses

import pytest

from mtsnet_arch.kernels.cuda import coverage

NEEDS_TRITON = pytest.mark.skipif(not coverage.HAS_TRITON, reason="Triton is not installed")
DEVICE = "cpu" if coverage.INTERPRETED else "cuda"


def assert_close(result, wanted, tolerance, name=""):
    """The error's norm would hide a few wrong values, so its largest value is bounded too."""
    error, wanted = result.detach() - wanted.detach(), wanted.detach()
    assert error.norm() <= tolerance * wanted.norm(), f"the error's norm {name}"
    assert error.abs().max() <= tolerance * wanted.abs().max(), f"the largest error {name}"


def hasten_interpreter():
    """Two thirds of its time go on overflow checks that it discards, and on patching `tl` anew at every call."""
    from triton.runtime.interpreter import InterpretedFunction, interpreter_builder

    interpreter_builder.options = dataclasses.replace(interpreter_builder.options, sanitize_overflow=False)
    patch_and_call = InterpretedFunction.__call__

    def call(function, *arguments, **settings):
        if function.fn.__module__.startswith("mtsnet_arch"):
            return function.rewrite()(*arguments, **settings)
        return patch_and_call(function, *arguments, **settings)

    InterpretedFunction.__call__ = call


if coverage.HAS_TRITON and coverage.INTERPRETED:
    hasten_interpreter()
