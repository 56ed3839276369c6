"""Matrices that threads hold together, in registers and in shared memory."""
