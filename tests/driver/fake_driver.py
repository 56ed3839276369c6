"""A stand-in for `cuda.bindings.driver` with two GPUs, whose memory is the host's.

It checks only that pyptx makes sensible calls in the right contexts. It runs no kernel.
"""

import ctypes
import itertools
import types

calls = []
owners = {}  # the context of each allocation
_blocks, _stack, _handles = [], [0], itertools.count(1000)
_ATTRIBUTES = {"COMPUTE_CAPABILITY_MAJOR": 8, "COMPUTE_CAPABILITY_MINOR": 0}


class _Anything(types.SimpleNamespace):
    """An enum whose members are their names, or a struct with any field."""

    def __getattr__(self, name):
        return _Anything() if name == "location" else name


def _allocate(size, *_):
    _blocks.append(ctypes.create_string_buffer(size))
    owners[address := ctypes.addressof(_blocks[-1])] = _stack[-1]
    return address


def _copy_between(target, target_context, source, source_context, size, stream):
    assert (owners[target], owners[source]) == (target_context, source_context)
    ctypes.memmove(target, source, size)


_FUNCTIONS = {
    "cuDeviceGetCount": lambda: 2,
    "cuDriverGetVersion": lambda: 13000,
    "cuDeviceGet": lambda ordinal: ordinal,
    "cuDevicePrimaryCtxRetain": lambda device: 100 + device,
    "cuDeviceGetAttribute": lambda name, _: _ATTRIBUTES.get(
        name.removeprefix("CU_DEVICE_ATTRIBUTE_"), 1
    ),
    "cuDeviceCanAccessPeer": lambda device, peer: device == 0,
    "cuCtxGetCurrent": lambda: _stack[-1],
    "cuCtxSetCurrent": lambda context: _stack.__setitem__(-1, context),
    "cuCtxPushCurrent": _stack.append,
    "cuCtxPopCurrent": _stack.pop,
    "cuMemAllocFromPoolAsync": _allocate,
    "cuMemcpyAsync": lambda target, source, size, _: ctypes.memmove(target, source, size),
    "cuMemcpyPeerAsync": _copy_between,
    "cuPointerGetAttributes": lambda *_: [0],
    "cuMemPoolCreate": lambda _: next(_handles),
    "cuEventCreate": lambda _: next(_handles),
}


def __getattr__(name):
    if name == "cuuint64_t":
        return int
    if name == "cuMemGetInfo":
        raise RuntimeError(f'Function "{name}" not found')
    if not name.startswith("cu"):
        return _Anything if name.endswith(("Props", "Desc")) else _Anything()

    def function(*args):
        calls.append((name, _stack[-1], args))
        result = _FUNCTIONS.get(name, lambda *_: None)(*args)
        return (0,) if result is None else (0, result)

    return function
