"""Foreign code, loaded and launched like a Python kernel."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pyptx.abi.layout import dense
from pyptx.driver import images
from pyptx.driver.linker import Linker
from pyptx.driver.memory import Memory
from pyptx.driver.module import Module as DriverModule
from pyptx.driver.nvrtc import compile_cuda, require_suitable_driver
from pyptx.errors import Error, LaunchError
from pyptx.lang.cuda.foreign_code import Code, read_code
from pyptx.runtime.arrays.array import Array
from pyptx.runtime.arrays.creation import array_at
from pyptx.runtime.arrays.data import element_from
from pyptx.runtime.devices.device import Device
from pyptx.runtime.devices.streams import Stream
from pyptx.runtime.foreign import c_arguments
from pyptx.runtime.jit.compiled import Resources
from pyptx.runtime.launch import requests
from pyptx.runtime.launch.launchable import Launchable
from pyptx.runtime.support.geometry import Geometry

_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)")


class ForeignKernel(Launchable, Resources):
    """A kernel of a `px.Module`. Its arguments are checked against the loaded function."""

    def __init__(self, module: Module, name: str, symbol: str) -> None:
        from pyptx.runtime.devices.cuda.program import CudaProgram

        self.__name__, self._device = name, module.device
        function = module._module.function(symbol)
        self._parameters = c_arguments.describe(
            function.parameters(), module._declarations.get(symbol)
        )
        Resources.__init__(self, CudaProgram(function), function.attribute("shared_size_bytes"))
        Launchable.__init__(self, self._program.suggest_threads(0))

    def _bind_arguments(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        if keywords or len(args) != len(self._parameters):
            problem = (
                f"{self.__name__} takes {len(self._parameters)} positional arguments, but got "
                f"{len(args)}"
            )
            raise LaunchError(
                f"{problem} and keywords" if keywords else problem, "pass one for each parameter"
            )
        return args

    def _prepare(
        self, shape: Geometry, stream: Stream | None, values: tuple[Any, ...]
    ) -> requests.Request:
        data, arrays, resources = c_arguments.pack(values, self._parameters)
        with self._device:
            if (device := requests.device_for(arrays, resources, stream)) is not self._device:
                raise LaunchError(
                    f"{self.__name__} was loaded on {self._device}, not on {device}",
                    "load it there too",
                )
        written = [i for i, array in enumerate(arrays) if not array.buffer.readonly]
        request = requests.Request(
            self, self._program, shape, device, data, arrays, written, resources=resources
        )
        requests.check(request, self.shared_bytes)
        return request

    def __repr__(self) -> str:
        return f"<foreign kernel {self.__name__}>"


class Module:
    """Made by `px.load_module`. `module["name"]` is one of its kernels."""

    def __init__(
        self, device: Device, image: bytes, log: str, ptx: str, symbols: dict[str, str]
    ) -> None:
        self.device = device
        self.log = log
        self._module = DriverModule(device.context, image)
        self._declarations = dict(_ENTRY.findall(re.sub(r"//.*", "", ptx)))
        self._symbols = symbols
        self._kernels: dict[str, ForeignKernel] = {}

    def __getitem__(self, name: str) -> ForeignKernel:
        if name not in self._kernels:
            self._kernels[name] = ForeignKernel(self, name, self._symbols.get(name, str(name)))
        return self._kernels[name]

    def variable(self, name: str, dtype: Any) -> Array:
        """A `__device__` or `__constant__` variable, as a 1-D array."""
        (address, nbytes), element = self._module.variable(name), element_from(dtype)
        if nbytes % element.itemsize:
            raise Error(
                f"`{name}` has {nbytes} bytes, which is no whole number of {dtype!r}",
                "use its own type",
            )
        memory = Memory(address, nbytes, self.device.context.default_stream, self._module)
        self._module.dependents.add(memory)
        return array_at(memory, dense(element, (nbytes // element.itemsize,)), self.device)

    def close(self) -> None:
        """Unload it, once its kernels have ended."""
        self._module.close()


def load_module(
    *code: Code,
    headers: Mapping[str, str] | None = None,
    options: Sequence[str] = (),
    names: Sequence[str] = (),
    device: Device | str | None = None,
) -> Module:
    """Load PTX, a cubin, a fatbin or CUDA C++, given as text, bytes or a path. Several are linked.

    For CUDA C++, `headers` maps include names to their text, `options` go to NVRTC, and `names`
    lists the kernels that are not `extern "C"`, as in "scale<float>".
    """
    pieces = [read_code(piece, headers, options) for piece in code]
    if not pieces:
        raise Error("px.load_module needs some code", "pass text, bytes or a path")
    where = Device(device)
    gpu, logs, texts, symbols, inputs = where.context, [], [], dict[str, str](), []
    for piece in pieces:
        data, text = piece.data, piece.data if piece.kind == "ptx" else ""
        if piece.kind == "cuda":
            require_suitable_driver()
            has_arch = any(
                "-arch" in option or "--gpu-architecture" in option for option in options
            )
            flags = [*options, "-rdc=true"] if len(pieces) > 1 else options
            wanted = [n for n in names if n.partition("<")[0].split("::")[-1] in data]
            result = compile_cuda(
                data,
                None if has_arch else f"sm_{gpu.capability}",
                dict(piece.headers),
                flags,
                wanted,
                piece.filename,
            )
            data, text = result.cubin or result.ptx, result.ptx
            logs.append(result.log)
            symbols |= result.symbols
        texts.append(text)
        inputs.append((data, piece.filename))
    image = inputs[0][0]
    if len(inputs) > 1 or isinstance(image, str) or images.kind_of(image) == "LIBRARY":
        with Linker(gpu, verbose=True) as linker:
            for data, filename in inputs:
                linker.add(data, filename)
            image = linker.complete()
            logs.append(linker.log)
    return Module(where, image, "\n".join(filter(None, logs)), "\n".join(texts), symbols)
