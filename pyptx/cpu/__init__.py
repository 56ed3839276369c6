"""The CPU back end: blocks, barriers and warps as host code."""
