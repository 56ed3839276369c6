"""Softmax and the norms, which reduce each row and then rescale it."""
