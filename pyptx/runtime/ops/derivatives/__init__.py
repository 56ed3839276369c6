"""Derivatives of host code, inside a trace: by an op's backward, or through its launches."""
