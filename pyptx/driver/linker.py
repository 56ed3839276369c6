"""The driver's JIT linker: PTX and object code in, a cubin out."""

from __future__ import annotations

import ctypes

from pyptx.driver import api, images
from pyptx.driver.context import Context
from pyptx.driver.resource import Resource
from pyptx.errors import CompileError

_LOG_BYTES = 1 << 15
_VARIANTS = {"a": 0x10000, "f": 0x20000}  # what the driver adds to an architecture's number
_BAD_INPUT = frozenset({1, 200, 209, 218, 222, 300, 500, 999})


class Linker(Resource):
    """The driver's JIT linker."""

    def __init__(
        self,
        context: Context,
        line_info: bool = False,
        verbose: bool = False,
        arch: str | None = None,
    ) -> None:
        """`arch` is needed only for one with a suffix, such as "sm_90a"."""
        self._logs = bytearray(_LOG_BYTES), bytearray(_LOG_BYTES)
        options = {
            "INFO_LOG_BUFFER": self._logs[0],
            "INFO_LOG_BUFFER_SIZE_BYTES": _LOG_BYTES,
            "ERROR_LOG_BUFFER": self._logs[1],
            "ERROR_LOG_BUFFER_SIZE_BYTES": _LOG_BYTES,
            "LOG_VERBOSE": int(verbose),
            "GENERATE_LINE_INFO": int(line_info),
        }
        if arch and arch[-1] in _VARIANTS:
            options["TARGET"] = _VARIANTS[arch[-1]] + int(arch[:-1].removeprefix("sm_"))
        names = [api.enum("CUjit_option", f"CU_JIT_{name}") for name in options]
        state = context.call("cuLinkCreate", len(names), names, list(options.values()))
        super().__init__(context, state, "cuLinkDestroy")

    @property
    def log(self) -> str:
        """What the linker has said so far, errors last."""
        return "\n".join(
            log.partition(b"\0")[0].decode(errors="replace") for log in self._logs
        ).strip()

    def add(self, code: str | bytes, name: str = "input") -> None:
        """Add PTX text, a relocatable cubin, a fatbin or a library."""
        data = code.encode() if isinstance(code, str) else bytes(code)
        kind = images.kind_of(data)
        if kind == "PTX":
            data += b"\0"
        type = api.enum("CUjitInputType", f"CU_JIT_INPUT_{kind}")
        self._step(
            "cuLinkAddData", type, data, len(data), name.encode("ascii", "replace"), 0, [], []
        )

    def complete(self) -> bytes:
        """Link what was added, and give the cubin."""
        address, size = self._step("cuLinkComplete")
        return ctypes.string_at(address, size)

    def _step(self, name: str, *args: object) -> list[int]:
        self._require_open()
        status, *results = self.context.attempt(name, self._handle, *args)
        if status in _BAD_INPUT:
            raise CompileError(
                f"the driver could not link this code ({status.name}):\n{self.log}",
                api.HINTS.get(int(status), "fix what the log names"),
            )
        if status:
            raise api.failure(name, status)
        return results
