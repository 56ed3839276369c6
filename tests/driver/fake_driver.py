"""A stand-in for the driver and its bindings, with two GPUs, whose memory is the host's.

It checks only that pyptx makes sensible calls in the right contexts. It runs no kernel.
"""

import ctypes
import itertools
import types

calls = []
owners = {}  # the context of each allocation
_blocks, _stack, _handles = [], [0], itertools.count(1000)
_ATTRIBUTES = {75: 8, 76: 0}  # compute capability 8.0
CUresult = int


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
    "cuDeviceGetAttribute": lambda which, _: _ATTRIBUTES.get(which, 1),
    "cuDeviceCanAccessPeer": lambda device, peer: device == 0,
    "cuCtxGetCurrent": lambda: _stack[-1],
    "cuCtxSetCurrent": lambda context: _stack.__setitem__(-1, context),
    "cuCtxPushCurrent": _stack.append,
    "cuCtxPopCurrent": _stack.pop,
    "cuMemAllocFromPoolAsync": _allocate,
    "cuMemcpyAsync": lambda target, source, size, _: ctypes.memmove(target, source, size),
    "cuMemcpyPeerAsync": _copy_between,
    "cuMemPoolCreate_raw": lambda _: next(_handles),
    "cuGetErrorString": lambda _: b"an error",
    "cuEventCreate": lambda _: next(_handles),
}


def function(name):
    return __getattr__(name)


def __getattr__(name):
    if name == "cuMemGetInfo":
        raise RuntimeError(f'Function "{name}" not found')
    if not name.startswith("cu"):
        return _Anything if name.endswith(("Props", "Desc")) else _Anything()

    def fake(*args):
        calls.append((name, _stack[-1], args))
        result = _FUNCTIONS.get(name, lambda *_: None)(*args)
        return (0,) if result is None else (0, result)

    return fake
