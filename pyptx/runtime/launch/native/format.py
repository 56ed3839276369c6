"""The tables that Python writes and the native launcher reads. All are arrays of i64."""

from __future__ import annotations

import enum

MAX_OBJECTS = 256  # arguments, and the items of those that are groups
MAX_ARRAYS = 32
MAX_RANK = 8

# The launcher's `self`: CPython's functions, the driver's, and a few objects.
Api = enum.IntEnum(
    "Api",
    "PyBytes_AsString PyContextVar_Get PyDict_GetItemWithError PyErr_Clear PyEval_RestoreThread "
    "PyEval_SaveThread PyFloat_AsDouble PyList_GetItem PyLong_AsLongLongAndOverflow "
    "PyDict_Keys PyObject_GetAttr "
    "PyObject_GetBuffer PyBuffer_Release PyObject_IsTrue PyObject_RichCompareBool PyObject_Type "
    "PyObject_Vectorcall PyObject_VectorcallMethod PyTuple_GetItem PyTuple_Size Py_DecRef "
    "PyTuple_New PyTuple_SetItem Py_IncRef cuCtxGetCurrent cuLaunchKernel cuTensorMapEncodeTiled "
    "none false is_neg_name dict_name tensor_name record_name make_record protect stream_variable",
    start=0,
)

# A configuration is a tuple of these, and its first item has the words below.
WORDS, PLANS, FALLBACK, STREAM = range(4)
GRID, BLOCK, SHARED, THREADS, MODE, SUGGESTED = 0, 3, 6, 7, 8, 9

# A plan is this header, the steps, the guards, one word of overlaps for each array, and the maps.
Plan = enum.IntEnum(
    "Plan",
    "count context function mode suggested max_threads min_shared max_shared hosted_shared "
    "size log_offset log_address log_number steps guards maps written_tensors note_writes",
    start=0,
)

# A step checks one object and packs it. The object is an argument, or an item of an earlier one.
Step = enum.IntEnum("Step", "kind parent place type offset writes_tensor", start=0)
STEP_WORDS = len(Step) + 4  # the rest depend on its kind, as below
Kind = enum.IntEnum("Kind", "same equal integer real scalar array described tensor tuple struct")
Compared = enum.IntEnum("Compared", "expected operator", start=len(Step))  # same, equal and struct
Integer = enum.IntEnum("Integer", "low high size is_large", start=len(Step))
Real = enum.IntEnum("Real", "double_bytes single_bytes", start=len(Step))  # 0 for a slot it lacks
Sized = enum.IntEnum("Sized", "size", start=len(Step))  # a scalar's bytes, or a tuple's items
Recorded = enum.IntEnum("Recorded", "key describe", start=len(Step))  # array and described
Tensor = enum.IntEnum("Tensor", "table device element key", start=len(Step))  # in DLPack's terms
GUARD_WORDS = 4

# A px.Array's record, which ends with its parameters. A stream's record is a context and a handle.
Record = enum.IntEnum("Record", "key streams low high words parameters", start=0)

# A tensor map is this header, and then its axes, box and step, each padded to MAX_MAP_RANK.
Map = enum.IntEnum(
    "Map", "target source small itemsize grain rank type interleave swizzle promotion fill", start=0
)
MAX_MAP_RANK = 5
