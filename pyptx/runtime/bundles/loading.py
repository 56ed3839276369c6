"""`px.load_bundle`. Nothing here needs the compiler, or llvmlite."""

from __future__ import annotations

import base64
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pyptx.abi.binary import Binary
from pyptx.abi.questions import Question
from pyptx.capture.dependencies import Dependencies
from pyptx.errors import DriverError, Error, LaunchError
from pyptx.runtime.bundles import format
from pyptx.runtime.bundles.format import Code, Entry, Variant
from pyptx.runtime.bundles.packing import HINT, Packing, describe
from pyptx.runtime.devices import tensor_maps
from pyptx.runtime.devices.device import Device, backend_of, target_of
from pyptx.runtime.devices.protocols import Program
from pyptx.runtime.devices.streams import Stream
from pyptx.runtime.launch import requests
from pyptx.runtime.launch.launchable import Launchable
from pyptx.runtime.support import log
from pyptx.runtime.support.geometry import Geometry


def _number(arch: str) -> int:
    """A bundle may name an architecture that this release does not know."""
    return int(arch.removeprefix("sm_").rstrip("af"))


def _runs_on(arch: str, capability: int) -> bool:
    if arch.endswith("a"):
        return _number(arch) == capability
    is_in_reach = _number(arch) // 10 == capability // 10 or not arch.endswith("f")
    return is_in_reach and _number(arch) <= capability


def choose(codes: Sequence[Code], arch: str) -> Code | None:
    """The newest code that a GPU of this architecture can run."""
    usable = [x for x in codes if arch.startswith("sm_") and _runs_on(x.arch, _number(arch))]
    return max(usable, key=lambda code: _number(code.arch), default=None)


def _load(code: Code, device: Device) -> tuple[Program, Binary, int]:
    """The last item is its number in the log."""
    fields = {name: getattr(code, name) for name in Binary._fields if name in Code._fields}
    details, nothing = {"hosted_shared": code.hosted_shared}, Dependencies(())
    binary = Binary(code=code.ptx.encode(), details=details, reads=[], texts={}, files={}, **fields)
    number = log.register(binary, nothing) if code.has_log else 0
    if code.cubin and _number(code.arch) // 10 == _number(device.arch) // 10:
        with suppress(DriverError):  # the driver may be older than the assembler was
            cubin = binary._replace(code=base64.b64decode(code.cubin))
            return backend_of(device).load(cubin, nothing), binary, number
    return backend_of(device).load(binary, nothing), binary, number


class BundledKernel(Launchable):
    """Launched like any kernel, with arguments that fit one of its `signatures`."""

    def __init__(self, name: str, entry: Entry) -> None:
        super().__init__(min(256, entry.max_threads or 256))
        self.__name__, self._entry = name, entry
        self._programs: dict[tuple[int, Device], tuple[Program, Binary, int]] = {}
        self.signatures = [f"({', '.join(map(describe, x[0].args))})" for x in entry.signatures]

    def _bind_arguments(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        names = self._entry.names
        given = self._entry.defaults | keywords | dict(zip(names, args, strict=False))
        is_valid = len(args) <= self._entry.positional and keywords.keys() <= set(
            names[len(args) :]
        )
        if not is_valid or len(given) != len(names):
            raise LaunchError(f"{self.__name__}() takes ({', '.join(names)})", "pass each one once")
        return tuple(given[name] for name in names)

    def _match(self, shape: Geometry, values: Sequence[Any]) -> tuple[Variant, Packing]:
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
                    packing.require_answers(variant.answers, shape.block)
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
        self, shape: Geometry, stream: Stream | None, values: tuple[Any, ...]
    ) -> requests.Request:
        variant, packing = self._match(shape, values)
        device, data = requests.device_for(packing.arrays, (), stream), packing.data
        arch = device.arch
        if (code := choose(variant.codes, arch)) is None:
            built = ", ".join(code.arch for code in variant.codes)
            hint = (
                f"build it with --arch {arch}"
                if target_of(device).has_cuda_driver
                else "a bundle needs a CUDA GPU"
            )
            raise LaunchError(f"{self.__name__} was built for {built}, not for {arch}", hint)
        if (id(code), device) not in self._programs:
            self._programs[id(code), device] = _load(code, device)
        program, binary, number = self._programs[id(code), device]
        requests.check_dynamic_shared(shape, code.dynamic_shared_bytes)
        if shape.blocks:
            tensor_maps.check(code.tensor_maps, [x.name for x in packing.arrays], bytes(data))
        if code.has_log:
            data.add_log(backend_of(device).log_address(), number)
        answers = [(Question(*fields), answer) for *fields, answer in variant.answers]
        request = requests.Request(
            self,
            program,
            shape,
            device,
            bytes(data),
            packing.arrays,
            code.written,
            shape.cooperative,
            recipe=requests.Recipe(packing.leaves, binary, (), self._entry.max_threads, answers),
        )
        requests.check(request, code.shared_bytes)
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
