"""`px.load_bundle`. Nothing here needs the compiler, or llvmlite."""

from __future__ import annotations

import base64
import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pyptx.errors import DriverError, Error, LaunchError
from pyptx.frontend.dependencies import Dependencies
from pyptx.runtime import launch, log, tensor_maps
from pyptx.runtime.binary import Binary
from pyptx.runtime.bundles import format
from pyptx.runtime.bundles.format import Code, Entry, Variant
from pyptx.runtime.bundles.packing import HINT, Packing, describe
from pyptx.runtime.device import Device
from pyptx.runtime.devices.base import Program
from pyptx.runtime.geometry import Geometry
from pyptx.runtime.launchable import Launchable
from pyptx.runtime.streams import Stream


def _number(arch: str) -> int:
    return int(arch.removeprefix("sm_").removesuffix("a"))


def choose(codes: Sequence[Code], arch: str) -> Code | None:
    """The newest code that a GPU of this architecture can run."""
    usable = [
        code
        for code in codes
        if arch.startswith("sm_")
        and (
            _number(code.arch) == _number(arch)
            if code.arch[-1] == "a"
            else _number(code.arch) <= _number(arch)
        )
    ]
    return max(usable, key=lambda code: _number(code.arch), default=None)


def _load(code: Code, device: Device) -> tuple[Program, int]:
    """The program, and its number in the log."""
    fields = {name: getattr(code, name) for name in Binary._fields if name in Code._fields}
    details, nothing = {"hosted_shared": code.hosted_shared}, Dependencies(())
    binary = Binary(code=code.ptx.encode(), details=details, reads=[], texts={}, files={}, **fields)
    number = log.register(binary, nothing) if code.has_log else 0
    if code.cubin and _number(code.arch) // 10 == _number(device.arch) // 10:
        with suppress(DriverError):  # the driver may be older than the assembler was
            cubin = binary._replace(code=base64.b64decode(code.cubin))
            return device._backend.load(cubin, nothing), number
    return device._backend.load(binary, nothing), number


class BundledKernel(Launchable):
    """Launched like any kernel, with arguments that fit one of its `signatures`."""

    def __init__(self, name: str, entry: Entry) -> None:
        super().__init__(min(256, entry.max_threads or 256))
        self.__name__, self._entry = name, entry
        self._programs: dict[tuple[int, Device], tuple[Program, int]] = {}
        self.signatures = [f"({', '.join(map(describe, x[0].args))})" for x in entry.signatures]

    def _values(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        names = self._entry.names
        given = self._entry.defaults | keywords | dict(zip(names, args, strict=False))
        is_valid = len(args) <= self._entry.positional and keywords.keys() <= set(
            names[len(args) :]
        )
        if not is_valid or len(given) != len(names):
            raise LaunchError(f"{self.__name__}() takes ({', '.join(names)})", "pass each one once")
        return [given[name] for name in names]

    def _match(self, shape: Geometry, values: list[Any]) -> tuple[Variant, Packing]:
        problems = []
        for variants in self._entry.signatures:
            problem = "it was built for cluster={}, cooperative={}".format(*variants[0][3:5])
            for variant in variants:
                if (tuple(variant.cluster), variant.cooperative) != shape.mode[1:]:
                    break
                packing = Packing()
                try:
                    for spec, value, name in zip(
                        variant.args, values, self._entry.names, strict=True
                    ):
                        packing.add(spec, value, name)
                except LaunchError as error:
                    problem = error.message
                    continue
                may_alias = variant.may_overlap or not packing.has_overlap(variant.codes[0].written)
                if may_alias and shape.mode[0] >= variant.small_grid:
                    return variant, packing
            problems.append(problem)
        if len(problems) > 1:
            problems = [f"\n  {x}: {y}" for x, y in zip(self.signatures, problems, strict=True)]
        raise LaunchError(f"{self.__name__}: {''.join(problems)}", HINT)

    def _prepare(
        self,
        shape: Geometry,
        stream: Stream | None,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> launch.Request:
        variant, packing = self._match(shape, self._values(args, keywords))
        device, data = launch.device_for(packing.arrays, (), stream), bytes(packing.data)
        arch = device.arch if device.kind == "cuda" else device.kind
        if (code := choose(variant.codes, arch)) is None:
            built = ", ".join(code.arch for code in variant.codes)
            hint = (
                f"build it with --arch {arch}"
                if device.kind == "cuda"
                else "a bundle needs a CUDA GPU"
            )
            raise LaunchError(f"{self.__name__} was built for {built}, not for {arch}", hint)
        if (id(code), device) not in self._programs:
            self._programs[id(code), device] = _load(code, device)
        program, number = self._programs[id(code), device]
        launch.check_dynamic_shared(shape, code.dynamic_shared_bytes)
        if shape.blocks:
            tensor_maps.check(code.tensor_maps, packing.arrays, data)
        if code.has_log:
            data += bytes(-len(data) % 8) + struct.pack("QQ", device._backend.log_address(), number)
        request = launch.Request(
            self, program, shape, device, data, packing.arrays, code.written, shape.cooperative
        )
        launch.check(request, code.shared_bytes, self._entry.max_threads)
        return request

    def __repr__(self) -> str:
        return f"<bundled kernel {self.__name__}{' or '.join(self.signatures)}>"


class Bundle(Mapping[str, BundledKernel]):
    """Made by `px.load_bundle`. `bundle["name"]` is one of its kernels."""

    def __init__(self, entries: dict[str, Entry]) -> None:
        self._kernels = {name: BundledKernel(name, entry) for name, entry in entries.items()}
        codes = [
            x for entry in entries.values() for each in entry.signatures for x in each[0].codes
        ]
        self.architectures = sorted({code.arch for code in codes}, key=_number)

    def __getitem__(self, name: str) -> BundledKernel:
        if name not in self._kernels:
            raise _NoSuchKernelError(
                f"the bundle has no kernel {name!r}", f"it has {', '.join(self)}"
            )
        return self._kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def __len__(self) -> int:
        return len(self._kernels)


class _NoSuchKernelError(Error, KeyError):
    pass


def load_bundle(source: str | os.PathLike[str] | bytes) -> Bundle:
    """Read what `pyptx build` wrote, from a path or from bytes. It holds code: trust its source."""
    name, data = "this data", source
    if not isinstance(data, (bytes, bytearray, memoryview)):
        try:
            with open(name := os.fspath(data), "rb") as file:
                data = file.read()
        except (OSError, TypeError, ValueError) as error:
            raise Error(f"cannot read the bundle: {error}", "pass its path, or its bytes") from None
    return Bundle(format.decode(bytes(data), name))
