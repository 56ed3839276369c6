"""What a launch of rays has beside its kernel: the functions that OptiX calls, and when it does."""

from __future__ import annotations

from typing import NamedTuple

# An instance has this many records in OptiX's table, as a ray chooses among them with four bits.
MAX_TRACE_SITES = 16

PARAMETERS = "pyptx_parameters"  # the name of their constant memory

HitGroup = list[str | None]  # the closest-hit, any-hit and intersection programs


class Pipeline(NamedTuple):
    """Plain data, for the cache. Each string names a program.

    A site is one way of tracing that the kernel has: its programs, and the type of its payload.
    """

    raygen: str
    exception: str
    misses: list[str]  # for each site
    hit_groups: list[list[HitGroup]]  # for each site, and each kind of geometry
    callables: list[str]
    tables: int  # of callables, which is the deepest that they can nest
    payload_words: int
    depth: int  # how deep traces nest
    may_go_deeper: bool  # so OptiX must check
    has_instances: list[bool]  # for each site, whether its scene has them
    attribute_words: int = 0
    throws: bool = False
    max_registers: int = 0
    extent_offset: int = 0  # of the launch's three lengths, among the parameters
