"""Derivatives of IR. `forward.py` and `reverse.py` are the ways in."""
