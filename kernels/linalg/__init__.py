"""Matrix products and transposition, and the tensor core loops that other kernels reuse."""
