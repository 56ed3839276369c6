"""Ops: host code that is traced once, replayed without Python, and presented to frameworks."""
