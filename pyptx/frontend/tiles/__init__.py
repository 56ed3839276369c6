"""Tiles: `building` emits their ops, and `lowering` turns those into each thread's own code."""
