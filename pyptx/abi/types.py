"""The scalar types: `px.f32` and its kin."""

from __future__ import annotations

import builtins
from functools import cache
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from pyptx.ir import types as ir

_ML_DTYPES = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}


class ScalarType(type):
    """The type of the scalar types. They are compile-time values, and calling one converts."""

    _ir: ir.Type  # of the value, or of each part of a complex one
    _parts: int
    _numpy_name: str
    itemsize: int

    @property
    def dtype(cls) -> np.dtype[Any]:
        """The NumPy dtype, which is also how NumPy comes to accept the type itself."""
        return _dtype(cls.__name__, cls._numpy_name)

    @property
    def name(cls) -> str:
        return cls.__name__

    def __call__(cls, value: Any = 0) -> Any:
        if cls._parts == 1:
            number = value.item() if isinstance(value, np.generic) else value
            value = ir.convert_number(number, cls._ir)
        return cls.dtype.type(value)

    def __eq__(cls, other: object) -> builtins.bool:
        if type(other).__module__ == "torch":
            other = str(other).removeprefix("torch.")
        return cls is scalar_type(other)

    def __ne__(cls, other: object) -> builtins.bool:
        return not cls == other

    __hash__ = type.__hash__

    def __repr__(cls) -> str:
        return f"px.{cls.__name__}"


@cache
def _dtype(name: str, numpy_name: str) -> np.dtype[Any]:
    if name in _ML_DTYPES:
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, numpy_name))
        return dtype
    return np.dtype(numpy_name)


BY_NUMPY_NAME: dict[str, ScalarType] = {}
BY_NAME: dict[str, ScalarType] = {}
_PYTHON_TYPES = {int: "i64", float: "f64", complex: "c128", builtins.bool: "bool"}

if TYPE_CHECKING:
    _Value = Any  # in a kernel, a value of these types has every numeric operator
else:
    _Value = object


class _Scalar(_Value, metaclass=ScalarType):  # type: ignore[misc]
    def __init_subclass__(cls, type: ir.Type, parts: int = 1) -> None:
        if type.is_float:
            kind = "complex" if parts == 2 else "float"
        else:
            kind = "int" if type.is_signed else "uint"
        default = "bool" if type is ir.BOOL else f"{kind}{type.bits * parts}"
        cls._ir, cls._parts, cls.itemsize = type, parts, type.size * parts
        cls._numpy_name = _ML_DTYPES.get(cls.__name__, default)
        BY_NUMPY_NAME[cls._numpy_name] = BY_NAME[cls.__name__] = cls


# fmt: off
class bool(_Scalar, type=ir.BOOL): """True or false; one byte in memory."""
class i8(_Scalar, type=ir.I8): """A signed 8-bit integer."""
class i16(_Scalar, type=ir.I16): """A signed 16-bit integer."""
class i32(_Scalar, type=ir.I32): """A signed 32-bit integer."""
class i64(_Scalar, type=ir.I64): """A signed 64-bit integer."""
class u8(_Scalar, type=ir.U8): """An unsigned 8-bit integer."""
class u16(_Scalar, type=ir.U16): """An unsigned 16-bit integer."""
class u32(_Scalar, type=ir.U32): """An unsigned 32-bit integer."""
class u64(_Scalar, type=ir.U64): """An unsigned 64-bit integer."""
class f8e4m3(_Scalar, type=ir.F8E4M3): """An 8-bit float up to 448. Overflow gives NaN."""
class f8e5m2(_Scalar, type=ir.F8E5M2): """An 8-bit float up to 57344, with infinities."""
class f16(_Scalar, type=ir.F16): """An IEEE half-precision float."""
class bf16(_Scalar, type=ir.BF16): """A 16-bit float with the range of f32."""
class f32(_Scalar, type=ir.F32): """An IEEE single-precision float."""
class f64(_Scalar, type=ir.F64): """An IEEE double-precision float."""
class c64(_Scalar, type=ir.F32, parts=2): """A complex number made of two f32."""
class c128(_Scalar, type=ir.F64, parts=2): """A complex number made of two f64."""
# fmt: on


def ir_type(scalar: ScalarType) -> ir.Type:
    """Of a value, or of each part of a complex one."""
    return scalar._ir


def numpy_name(scalar: ScalarType) -> str:
    """Which is PyTorch's too. `.dtype` may have to import ml_dtypes."""
    return scalar._numpy_name


def part_count(scalar: ScalarType) -> int:
    """2 for a complex type, and else 1."""
    return scalar._parts


def scalar_type(spelling: Any) -> ScalarType | None:
    """The scalar type that a pyptx, NumPy or Python type, a dtype or a name stands for."""
    if isinstance(spelling, ScalarType):
        return spelling
    if isinstance(spelling, type) and spelling in _PYTHON_TYPES:
        return BY_NAME[_PYTHON_TYPES[spelling]]
    if isinstance(spelling, str):  # not NumPy's codes: its "i8" has 64 bits
        return BY_NAME.get(spelling) or BY_NUMPY_NAME.get(spelling)
    if isinstance(spelling, type) and issubclass(spelling, np.generic):
        return _of_numpy_class(cast(Any, spelling))
    if isinstance(spelling, np.dtype) and spelling.isnative:
        return _of_numpy_class(cast(Any, spelling.type))
    return None


@cache
def _of_numpy_class(cls: type) -> ScalarType | None:
    try:
        return BY_NUMPY_NAME.get(np.dtype(cls).name)
    except TypeError:  # an abstract class such as np.floating
        return None
