"""A pytest plugin: the CPU kernels as they are built for AVX512-BF16, on a processor that lacks it.

LLVM splits the wide vectors by itself, and the two bfloat16 instructions are spelt out here.
Give it a NUMBA_CACHE_DIR of its own.
"""

from unittest.mock import patch

from llvmlite import ir
from numba.core.registry import cpu_target


def every(value, lanes=16):
    return ir.VectorType(ir.IntType(32), lanes)([value] * lanes)


def dot_pairs(builder, result, total, *factors):
    for half in (lambda words: builder.and_(words, every(-(2**16))), lambda words: builder.shl(words, every(16))):
        total = builder.fadd(total, builder.fmul(*(builder.bitcast(half(words), result) for words in factors)))
    return total


def round_to_even(builder, result, high, low):
    both = builder.shuffle_vector(low, high, every(0, 32).type(list(range(32))))
    bits, shift = builder.bitcast(both, every(0, 32).type), every(16, 32)
    bias = builder.add(builder.and_(builder.lshr(bits, shift), every(1, 32)), every(0x7FFF, 32))
    return builder.trunc(builder.lshr(builder.add(bits, bias), shift), result)


def pytest_configure():
    """Not on import, because the ordinary run imports this file too, in its search for doctests."""
    features = "x86_64", "", "+avx512f,+avx512bf16,+sse4a"  # as on Zen 4, since only AMD packs
    with patch.object(cpu_target.target_context.codegen(), "magic_tuple", lambda: features):
        from mtsnet_arch.kernels.cpu import vectors
    emulated = {"llvm.x86.avx512bf16.dpbf16ps.512": dot_pairs, "llvm.x86.avx512bf16.cvtne2ps2bf16.512": round_to_even}
    native = vectors.emit_call

    def emit_call(builder, name, *arguments):
        return emulated[name](builder, *arguments) if name in emulated else native(builder, name, *arguments)

    vectors.emit_call = emit_call
