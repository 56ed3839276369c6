"""Finds races and other faults while a checked kernel runs on the CPU."""
