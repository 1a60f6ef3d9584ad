"""Numba kernels. Each works one cache-sized tile at a time, in float32, so no wide tensor reaches memory.

An operation has two halves. In Python, `tensor_sum`, `gating` and `convolve` choose the tiles and fill in a `Job`.
In compiled code, the workers of `*_tiles`, `*_forward` and `*_backward` read that job and compute. They are built on:

    vectors     SIMD values, loads and stores
    tiles       copying between images and working memory, and the norm
    products    the matrix product, where most of the time goes; `dots` has the one for weights' gradients
    depthwise   the depthwise 3x3 convolution
    lookahead   fetching the next tile during this one's products
    bfloat16    packing two values into a word

`compiling` turns functions into machine code, `launch` runs them as a `team` of threads, and `memory` owns their
arrays. The compiled half imports no torch, so that `head_start` can compile it while torch is still loading.

To change a kernel safely, know that:

- Addresses and strides are integers that count floats, and 0 is the address of what is absent. Nothing checks bounds.
- Loads and stores take whole vectors, so they may pass the end of a row. Working memory has room for that. The
  caller's tensors have none, so only `gather` and `scatter` touch images.
- An address keeps nothing alive. Hold each array in a variable until `launch` returns.
- Working memory is not cleared between calls. tests/ops/test_kernels.py fills it with NaN and puts guards around
  it, so a read of what was never written fails there, as does a write past an array's end.
- Editing any file here compiles every kernel afresh. NUMBA_CPU_NAME=haswell with an empty NUMBA_CPU_FEATURES
  builds them for AVX2, which has half the lanes and half the registers.
"""

LINE = 16  # floats in a cache line
