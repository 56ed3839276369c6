"""XLA's C interface for foreign calls, as far as a kernel launch needs it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

_METADATA_QUERY = 1
_INTERNAL_ERROR = 13


def _struct(*fields: tuple[str, Any], extensible: bool = True) -> Any:
    header = [("struct_size", c_size_t), ("extension", c_void_p)][: 1 + extensible]
    return type("Struct", (ctypes.Structure,), {"_fields_": [*header, *fields]})


_Version = _struct(("major", c_int), ("minor", c_int))
_Metadata = _struct(("version", _Version), extensible=False)
_Extension = _struct(
    ("type", c_int), ("next", c_void_p), ("metadata", POINTER(_Metadata)), extensible=False
)
_ErrorArgs = _struct(("message", c_char_p), ("code", c_int))
_StreamArgs = _struct(("context", c_void_p), ("stream", c_void_p))
_Buffer = _struct(
    ("dtype", c_int), ("data", c_void_p), ("rank", c_int64), ("dims", POINTER(c_int64))
)
_Buffers = _struct(("size", c_int64), ("types", c_void_p), ("items", POINTER(POINTER(_Buffer))))
_Attributes = _struct(
    ("size", c_int64),
    ("types", c_void_p),
    ("names", c_void_p),
    ("items", POINTER(POINTER(POINTER(c_int64)))),
)
_Api = _struct(
    ("version", _Version),
    ("internal", c_void_p),
    ("create_error", ctypes.CFUNCTYPE(c_void_p, POINTER(_ErrorArgs))),
    ("unused", c_void_p * 3),
    ("get_stream", ctypes.CFUNCTYPE(c_void_p, POINTER(_StreamArgs))),
)
_Frame = _struct(
    ("api", POINTER(_Api)),
    ("context", c_void_p),
    ("stage", c_int),
    ("args", _Buffers),
    ("results", _Buffers),
    ("attributes", _Attributes),
)


class Call(NamedTuple):
    number: int  # the call's only attribute
    addresses: list[int]  # of the arguments, and then of the results
    stream: int | None


def handler(run: Callable[[Call], None], on_gpu: bool) -> Any:
    """A C function that XLA can call. What `run` raises becomes XLA's error."""

    def handle(pointer: Any) -> int | None:
        frame = pointer.contents
        api = frame.api.contents
        if (
            frame.extension
            and (query := _Extension.from_address(frame.extension)).type == _METADATA_QUERY
        ):
            version = query.metadata.contents.version  # these structs are those of every 0.x
            version.major, version.minor = 0, api.version.minor
            return None
        try:
            stream = _StreamArgs(ctypes.sizeof(_StreamArgs), None, frame.context)
            if on_gpu and (error := api.get_stream(stream)):
                return int(error)
            lists = frame.args, frame.results
            addresses = [x.items[i][0].data or 0 for x in lists for i in range(x.size)]
            number = frame.attributes.items[0][1][0]
            run(Call(number, addresses, (stream.stream or 0) if on_gpu else None))
        except BaseException as error:
            message = f"{type(error).__name__}: {error}".encode(errors="replace")
            return int(
                api.create_error(
                    _ErrorArgs(ctypes.sizeof(_ErrorArgs), None, message, _INTERNAL_ERROR)
                )
            )
        return None

    return ctypes.CFUNCTYPE(c_void_p, POINTER(_Frame))(handle)
