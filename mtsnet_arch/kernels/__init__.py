"""Fused kernels for the operations, one package per device family.

A family has a module named after each operation that `mtsnet_arch.ops.operations` lists for it, with

    forward(precision, *tensors) -> Tensor
    backward(precision, grad, *tensors) -> one gradient per tensor, None where the tensor is None

`tensors` are the definition's arguments, already checked, with any strides, on the current device.
`precision` is the dtype that products may be rounded to. Results are fresh tensors, though the weights'
gradients may be parts of one; the caller casts them.
`backward` gets None for a `residual`, whose gradient needs no kernel.
"""

NORM_EPSILON = 1e-6
