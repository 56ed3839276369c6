"""What Python writes and the native launcher reads. Everything is an array of i64.

A *plan* is a straight-line program for a small machine. Its first part looks at a call's
arguments and gets everything ready, and may give up at any step. After `commit`, it launches.
"""

from __future__ import annotations

import enum

MAX_RANK = 8
MAX_ARRAYS = 63  # of one launch: their overlaps are bits of a word
FEW_C_ARGUMENTS, MAX_C_ARGUMENTS = 4, 12  # a C call is padded to one of these
FRAME_ALIGN = 64  # bytes, for the tensor maps among the parameters

# The launcher's `self` has the addresses of these functions and objects of CPython's.
Api = enum.IntEnum(
    "Api",
    "PyErr_Clear PyErr_ExceptionMatches PyErr_Occurred PyEval_RestoreThread PyEval_SaveThread "
    "PyFloat_AsDouble PyList_GetItem PyLong_AsLongLongAndOverflow PyMem_Free PyMem_Malloc "
    "PyObject_Vectorcall PyTuple_GetItem PyTuple_New PyTuple_SetItem PyTuple_Size Py_DecRef "
    "Py_IncRef exception none",
    start=0,
)

# The launcher's first argument is a tuple that starts with these. Plans may read further items.
PLANS, FALLBACK = range(2)

# A plan's header. Its frame has the registers, and starts out with the constants in them.
# `arguments` and `owned` are places in the frame, with room for a call's arguments, and for every
# reference that the plan comes to own. In the first plan, `latest` numbers the last that fitted.
Header = enum.IntEnum(
    "Header", "count is_busy latest code frame frame_words arguments owned", start=0
)

# The first registers: the call's arguments, their keywords, and the launcher's first argument.
ARGUMENTS, KEYWORDS, SETTINGS = range(3)

# An instruction is an operation, the register for its result, the number of its operands, and
# the registers that have those. There are at least three, whether or not they are used.
HEAD_WORDS, LEAST_OPERANDS = 3, 3


class Operation(enum.IntEnum):
    """Each gives up if it cannot do as Python would: on an overflow, or on an exception."""

    add = enum.auto()
    subtract = enum.auto()
    multiply = enum.auto()
    divide = enum.auto()
    remainder = enum.auto()
    minimum = enum.auto()
    maximum = enum.auto()
    bit_and = enum.auto()
    bit_or = enum.auto()
    bit_xor = enum.auto()
    shift_left = enum.auto()
    shift_right = enum.auto()
    count_bits = enum.auto()  # as `int.bit_length`
    less = enum.auto()
    equal = enum.auto()

    require = enum.auto()  # a, b: gives up unless they are equal
    require_between = enum.auto()  # value, low, high
    require_at = enum.auto()  # address, offset, value
    require_known = enum.auto()  # the address of a memory's known streams, stream
    require_overlaps = enum.auto()  # for each array: its place from `pack_array`, a mask of others

    load = enum.auto()  # address, offset, number of words; sets as many registers
    locate = enum.auto()  # an offset in the frame: gives its address
    store = enum.auto()  # offset in the frame, value, bytes
    store_float = enum.auto()  # offset in the frame, Python float, bytes
    pack_array = enum.auto()  # as in `Packed`; sets two registers, to the extent's bytes
    unbox = enum.auto()  # Python integer

    call_c = enum.auto()  # function, arguments: gives a word
    call_c_int = enum.auto()  # gives a C int
    call_c_object = enum.auto()  # gives a new reference
    call_c_waiting = enum.auto()  # without the interpreter's lock; gives a C int
    call = enum.auto()  # Python function, number of arguments, arguments
    call_if_none = enum.auto()  # value, function, argument: gives the value unless it is None
    call_unless_zero = enum.auto()  # status, Python function that gets it, C function to box it
    make_tuple = enum.auto()  # number of items, items

    commit = enum.auto()  # from here on, there is no way back, and an exception is the call's
    finish = enum.auto()  # the call's result


# The operands of `pack_array`. The lengths follow, and then the strides, in bytes.
Packed = enum.IntEnum("Packed", "offset address kind itemsize unit align slot_bytes", start=0)


def array_kind(unit_axis: int, contiguous: bool, is_aligned: bool, small: bool) -> int:
    """What else a kernel is specialised on, as one word."""
    return (unit_axis + 1) << 3 | contiguous << 2 | is_aligned << 1 | small
