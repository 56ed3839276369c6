"""Parallel building blocks: maps, reductions, scans, sorting, counting and random fills."""
