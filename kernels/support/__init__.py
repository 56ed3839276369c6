"""What the kernels share: types, facts of the hardware, index arithmetic and argument handling."""
