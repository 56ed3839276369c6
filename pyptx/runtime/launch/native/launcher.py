"""The launcher. It is compiled by pyptx, and runs as a C function of CPython's.

It tries each plan of a kernel, and launches with the first that fits the arguments. Whatever is
unusual, every error included, it leaves to the Python path.
"""

from __future__ import annotations

from typing import Any

from pyptx.abi import slots
from pyptx.abi.layout import survey
from pyptx.abi.signature import SMALL, VECTOR_BYTES
from pyptx.abi.types import f32, f64, i32, i64, u8
from pyptx.capture.dependencies import ATTRIBUTE_GUARD, ITEM_GUARD
from pyptx.driver.memory import KNOWN_STREAMS
from pyptx.driver.tensor_map import SIZE
from pyptx.lang.bits import bitcast
from pyptx.lang.compile_time import Const
from pyptx.lang.internal import array_at, call_c
from pyptx.lang.memory import address, local
from pyptx.runtime.launch.native import format
from pyptx.runtime.launch.native.format import (
    Api,
    Compared,
    Integer,
    Kind,
    Map,
    Plan,
    Real,
    Record,
    Recorded,
    Sized,
    Step,
    Tensor,
)

_PLAN_WORDS, _STEP_WORDS = len(Plan), format.STEP_WORDS
_MAP_WORDS = len(Map) + 3 * format.MAX_MAP_RANK
_SMALL_BYTES, _LARGE_BYTES = (slots.of_array(1, small)[-1].type.size for small in (True, False))
_UNBOUNDED = 1 << 20
_NO_STREAM = -1
_DESCRIBE_TENSOR, _CURRENT_STREAM = 5, 6  # words of DLPack's exchange table


def _words(at: Any) -> Any:
    return array_at(at, _UNBOUNDED, i64)


def _at(array: Any) -> Any:
    return i64(address(array))


def _contents(api: Any, data: Any) -> Any:
    return _words(call_c(api[Api.PyBytes_AsString], i64, data))


def _item(api: Any, items: Any, index: Any) -> Any:
    return call_c(api[Api.PyTuple_GetItem], i64, items, i64(index))


def _drop(api: Any, thing: Any) -> None:
    call_c(api[Api.Py_DecRef], None, thing)


def _settle(api: Any, result: Any) -> Any:
    """A new reference as a borrowed one, for an object that something else keeps alive."""
    if result:
        _drop(api, result)
    else:
        call_c(api[Api.PyErr_Clear], None)
    return result


def _attribute(api: Any, thing: Any, name: Any) -> Any:
    return _settle(api, call_c(api[Api.PyObject_GetAttr], i64, thing, name))


def _call(api: Any, function: Any, args: Any, count: Any, names: Any) -> Any:
    return call_c(api[Api.PyObject_Vectorcall], i64, function, i64(args), i64(count), i64(names))


def launch(self: Any, args: Any, count: Any, names: Any, bytes_offset: Const[int]) -> Any:
    """`args` has the configuration, and then the kernel's arguments."""
    api, configuration = _words(self + bytes_offset), _words(args)[0]
    if not names:
        plans = call_c(
            api[Api.PyList_GetItem], i64, _item(api, configuration, format.PLANS), i64(0)
        )
        call_c(api[Api.Py_IncRef], None, plans)  # another thread may replace them
        result = _NO_STREAM
        for i in range(call_c(api[Api.PyTuple_Size], i64, plans)):
            plan = _contents(api, _item(api, _item(api, plans, i), 0))
            if plan[Plan.count] == count - 1:
                result = _attempt(api, configuration, plan, args + 8)
                if result != _NO_STREAM:
                    break
        _drop(api, plans)
        if result != _NO_STREAM:
            return i64(result)
    return _call(api, _item(api, configuration, format.FALLBACK), args + 8, count - 1, names)


def _attempt(api: Any, configuration: Any, plan: Any, args: Any) -> Any:
    """Launch and give the call's result, or give _NO_STREAM if the plan does not apply."""
    words = _contents(api, _item(api, configuration, format.WORDS))
    if (
        words[format.MODE] != plan[Plan.mode]
        or words[format.THREADS] > plan[Plan.max_threads]
        or words[format.SUGGESTED] not in (0, plan[Plan.suggested])
        or not plan[Plan.min_shared] <= words[format.SHARED] <= plan[Plan.max_shared]
    ):
        return _NO_STREAM
    parameters = local(slots.MAX_BYTES, u8)
    arrays = local((format.MAX_ARRAYS, 3), i64)  # first byte, last byte, known streams
    objects = local(format.MAX_OBJECTS, i64)  # one for each step
    count, tensor_stream = _pack(api, plan, _words(args), objects, parameters, arrays)
    guards = _words(_at(plan) + 8 * (_PLAN_WORDS + _STEP_WORDS * plan[Plan.steps]))
    overlaps = _words(_at(guards) + 8 * format.GUARD_WORDS * plan[Plan.guards])
    if count < 0 or not _overlap_as_planned(arrays, count, overlaps):
        return _NO_STREAM
    if not _guards_hold(api, guards, plan[Plan.guards]):
        return _NO_STREAM
    stream = _choose_stream(api, configuration, plan, tensor_stream)
    if stream == _NO_STREAM or not _are_known_on(arrays, count, stream):
        return _NO_STREAM
    for i in range(plan[Plan.maps]):
        if not _encode_map(api, _words(_at(overlaps) + 8 * (count + i * _MAP_WORDS)), parameters):
            return _NO_STREAM
    if not _start(api, plan, words, parameters, stream):
        return _NO_STREAM
    if plan[Plan.written_tensors] and not _note_writes(api, plan, objects):
        return 0
    if stream and tensor_stream != _NO_STREAM:
        return _call(api, api[Api.protect], args, plan[Plan.count], 0)
    call_c(api[Api.Py_IncRef], None, api[Api.none])
    return api[Api.none]


def _step(plan: Any, number: Any) -> Any:
    return _words(_at(plan) + 8 * (_PLAN_WORDS + _STEP_WORDS * number))


def _note_writes(api: Any, plan: Any, objects: Any) -> Any:
    """Raise the versions of the tensors that were written. Gives False if that raised."""
    tensors, count = call_c(api[Api.PyTuple_New], i64, plan[Plan.written_tensors]), 0
    for i in range(plan[Plan.steps]):
        if (step := _step(plan, i))[Step.writes_tensor]:
            tensor = objects[i]
            if step[Step.kind] == Kind.array:
                tensor = _attribute(api, tensor, api[Api.tensor_name])
            call_c(api[Api.Py_IncRef], None, tensor)
            call_c(api[Api.PyTuple_SetItem], i32, tensors, i64(count), tensor)
            count += 1
    result = _record_from(api, plan[Plan.note_writes], tensors)
    _drop(api, tensors)
    _drop(api, result)
    return result != 0


def _choose_stream(api: Any, configuration: Any, plan: Any, tensor_stream: Any) -> Any:
    found = local(1, i64)
    found[0] = _item(api, configuration, format.STREAM)
    if found[0] == api[Api.none]:
        call_c(api[Api.PyContextVar_Get], i32, api[Api.stream_variable], i64(0), _at(found))
        if _settle(api, found[0]) == api[Api.none]:
            return max(tensor_stream, 0)
    record = _attribute(api, found[0], api[Api.record_name]) if found[0] else 0
    if record in (0, api[Api.none]) or _contents(api, record)[0] != plan[Plan.context]:
        return _NO_STREAM
    handle = _contents(api, record)[1]
    return handle if tensor_stream in (_NO_STREAM, handle) else _NO_STREAM


def _are_known_on(arrays: Any, count: Any, stream: Any) -> Any:
    for i in range(count):
        known = _words(arrays[i, 2])
        if arrays[i, 2] and not any(known[j] == stream + 1 for j in range(KNOWN_STREAMS)):
            return False
    return True


def _overlap_as_planned(arrays: Any, count: Any, overlaps: Any) -> Any:
    for j in range(count):
        found = 0
        for i in range(j):
            found |= (max(arrays[i, 0], arrays[j, 0]) < min(arrays[i, 1], arrays[j, 1])) << i
        if found != overlaps[j]:
            return False
    return True


def _guards_hold(api: Any, guards: Any, count: Any) -> Any:
    for at in range(0, count * format.GUARD_WORDS, format.GUARD_WORDS):
        kind, subject, key, expected = guards[at], guards[at + 1], guards[at + 2], guards[at + 3]
        if kind == ITEM_GUARD:
            found = call_c(api[Api.PyDict_GetItemWithError], i64, subject, key)
        elif kind == ATTRIBUTE_GUARD:
            found = _attribute(api, subject, key)
        else:
            found = _settle(api, _call(api, subject, 0, 0, 0))
        if found != expected:
            call_c(api[Api.PyErr_Clear], None)
            return False
    return True


def _encode_map(api: Any, spec: Any, parameters: Any) -> Any:
    """The driver refuses what is misaligned or empty."""
    rank, source, most = spec[Map.rank], _at(parameters) + spec[Map.source], format.MAX_MAP_RANK
    sizes, tiles = local((2, most), i64), local((2, most), i32)
    for i in range(rank):
        axis = spec[len(Map) + i]
        fields = array_at(source + 8, 2 * most, i32), array_at(source + 8, 2 * most, i64)
        length, step = (
            i64(fields[0][at]) if spec[Map.small] else fields[1][at] for at in (axis, rank + axis)
        )
        if length >= SMALL or (length > 1 and (step < 0 or (i == 0 and step != 1))):
            return False
        sizes[0, i], sizes[1, i] = length, step * spec[Map.itemsize] if length > 1 else VECTOR_BYTES
        tiles[0, i], tiles[1, i] = spec[len(Map) + most + i], spec[len(Map) + 2 * most + i]
    encoded = local(SIZE // 8, i64, align=64)
    settings = [i32(spec[at]) for at in range(Map.interleave, len(Map))]
    failed = call_c(
        api[Api.cuTensorMapEncodeTiled],
        i32,
        *(_at(encoded), i32(spec[Map.type]), i32(rank), _words(source)[0]),
        *(_at(sizes[0]), _at(sizes[1]) + 8, _at(tiles[0]), _at(tiles[1])),
        *settings,
    )
    for i in range(len(encoded)):
        _words(_at(parameters) + spec[Map.target])[i] = encoded[i]
    return not failed and sizes[0, 0] % spec[Map.grain] == 0


def _start(api: Any, plan: Any, words: Any, parameters: Any, stream: Any) -> Any:
    extra = local(7, i64)
    call_c(api[Api.cuCtxGetCurrent], i32, _at(extra) + 48)
    if extra[6] != plan[Plan.context]:
        return False
    if plan[Plan.log_address]:
        log = _words(_at(parameters) + plan[Plan.log_offset])
        log[0], log[1] = plan[Plan.log_address], plan[Plan.log_number]
    extra[0], extra[1], extra[2], extra[3], extra[4] = 1, _at(parameters), 2, _at(extra) + 40, 0
    extra[5] = plan[Plan.size]
    extents = [i32(words[i]) for i in range(format.SHARED)]
    shared = i32(words[format.SHARED] + plan[Plan.hosted_shared])
    thread = call_c(api[Api.PyEval_SaveThread], i64)
    status = call_c(
        api[Api.cuLaunchKernel],
        i32,
        plan[Plan.function],
        *extents,
        shared,
        i64(stream),
        i64(0),
        _at(extra),
    )
    call_c(api[Api.PyEval_RestoreThread], None, thread)
    return status == 0


def _pack(api: Any, plan: Any, args: Any, objects: Any, parameters: Any, arrays: Any) -> Any:
    """Run the steps. Gives the number of arrays, or -1, and the stream that tensors are on."""
    count, stream = 0, _NO_STREAM
    has_tensor = False
    for i in range(plan[Plan.steps]):
        step = _step(plan, i)
        kind, parent, target = (
            step[Step.kind],
            step[Step.parent],
            _at(parameters) + step[Step.offset],
        )
        if parent < 0:
            thing = args[step[Step.place]]
        elif step[Step.place] < format.MAX_OBJECTS:
            thing = _item(api, objects[parent], step[Step.place])
        else:
            thing = _attribute(api, objects[parent], step[Step.place])
        objects[i] = thing
        if not thing or _settle(api, call_c(api[Api.PyObject_Type], i64, thing)) != step[Step.type]:
            return -1, stream
        if kind == Kind.array:
            fits = _pack_array(api, step, thing, target, arrays[count])
            count += 1
        elif kind in (Kind.tensor, Kind.described):
            if kind == Kind.tensor:
                fits = _pack_tensor(step, thing, target, arrays[count]) and _is_plain(api, thing)
                current = _current_stream(step) if fits and not has_tensor else stream
                has_tensor = True
            else:
                fits, current = _pack_described(api, step, thing, target, arrays[count]), 0
            fits = fits and current != _NO_STREAM and stream in (_NO_STREAM, current)
            count, stream = count + 1, current
        else:
            fits = _pack_other(api, step, thing, target)
        if not fits:
            call_c(api[Api.PyErr_Clear], None)
            return -1, stream
    return count, stream


def _store_integer(target: Any, value: Any, size: Any) -> None:
    for i in range(size):
        array_at(target, 8, u8)[i] = value >> 8 * i


def _pack_integer(api: Any, step: Any, thing: Any, target: Any) -> Any:
    overflow = local(1, i32)
    value = call_c(api[Api.PyLong_AsLongLongAndOverflow], i64, thing, _at(overflow))
    _store_integer(target, value, step[Integer.size])
    suits_a_better_plan = step[Integer.is_large] and 0 <= value < SMALL
    is_in_range = not overflow[0] and step[Integer.low] <= value <= step[Integer.high]
    return is_in_range and not suits_a_better_plan


def _pack_numpy_scalar(api: Any, size: Any, thing: Any, target: Any) -> Any:
    view = local(16, i64)  # a Py_buffer, which starts with the address
    if call_c(api[Api.PyObject_GetBuffer], i32, thing, _at(view), i32(0)):
        return False
    for i in range(size):
        array_at(target, size, u8)[i] = array_at(view[0], size, u8)[i]
    call_c(api[Api.PyBuffer_Release], None, _at(view))
    return True


def _is_as_expected(api: Any, step: Any, thing: Any) -> Any:
    expected, operator = step[Compared.expected], i32(step[Compared.operator])
    return call_c(api[Api.PyObject_RichCompareBool], i32, thing, expected, operator) == 1


def _pack_other(api: Any, step: Any, thing: Any, target: Any) -> Any:
    kind = step[Step.kind]
    if kind == Kind.integer:
        return _pack_integer(api, step, thing, target)
    if kind == Kind.real:
        number, double_bytes = (
            call_c(api[Api.PyFloat_AsDouble], f64, thing),
            step[Real.double_bytes],
        )
        _store_integer(target, bitcast(number, i64), double_bytes)
        _store_integer(target + double_bytes, bitcast(f32(number), i32), step[Real.single_bytes])
        return True
    if kind == Kind.scalar:
        return _pack_numpy_scalar(api, step[Sized.size], thing, target)
    if kind == Kind.tuple:
        return call_c(api[Api.PyTuple_Size], i64, thing) == step[Sized.size]
    if kind == Kind.equal:
        return _is_as_expected(api, step, thing)
    if kind == Kind.struct:  # one more attribute might hide one of the class's
        names = call_c(api[Api.PyDict_Keys], i64, _attribute(api, thing, api[Api.dict_name]))
        are_same = _is_as_expected(api, step, names)
        _settle(api, names)
        return are_same
    return thing == step[Compared.expected]


def _record_from(api: Any, function: Any, thing: Any) -> Any:
    argument = local(1, i64)
    argument[0] = thing
    return _call(api, function, _at(argument), 1, 0)


def _pack_array(api: Any, step: Any, thing: Any, target: Any, extent: Any) -> Any:
    data = _attribute(api, thing, api[Api.record_name])
    if data == api[Api.none]:
        data = _settle(api, _record_from(api, api[Api.make_record], thing))
    return _pack_record(api, step, data, target, extent)


def _pack_described(api: Any, step: Any, thing: Any, target: Any, extent: Any) -> Any:
    """Another library's array, of which a Python function makes a record."""
    data = _record_from(api, step[Recorded.describe], thing)
    fits = _pack_record(api, step, data, target, extent)
    _settle(api, data)
    return fits


def _pack_record(api: Any, step: Any, data: Any, target: Any, extent: Any) -> Any:
    if not data or (record := _contents(api, data))[Record.key] != step[Recorded.key]:
        return False
    for i in range(record[Record.words]):
        _words(target)[i] = record[Record.parameters + i]
    extent[0], extent[1], extent[2] = (
        record[Record.low],
        record[Record.high],
        record[Record.streams],
    )
    return True


def tensor_key(ndim: Any, unit_axis: Any, contiguous: Any, is_aligned: Any, small: Any) -> Any:
    return ndim << 16 | (unit_axis + 1) << 8 | contiguous << 2 | is_aligned << 1 | small


def _pack_tensor(step: Any, thing: Any, target: Any, extent: Any) -> Any:
    tensor = local(6, i64)  # data, device, rank and type, shape, strides, byte offset
    if call_c(_words(step[Tensor.table])[_DESCRIBE_TENSOR], i32, thing, _at(tensor)):
        return False
    ndim, data, itemsize = (
        tensor[2] & 0xFFFFFFFF,
        tensor[0] + tensor[5],
        step[Tensor.element] >> 11 & 31,
    )
    if (
        tensor[1] != step[Tensor.device]
        or tensor[2] >> 32 != step[Tensor.element]
        or ndim != step[Tensor.key] >> 16
    ):
        return False
    if not data or (ndim and not tensor[4]) or data & (itemsize - 1):
        return False
    shape, steps = _words(tensor[3]), local(format.MAX_RANK, i64)
    for axis in range(ndim):
        steps[axis] = _words(tensor[4])[axis]
    unit_axis, contiguous, small, bits, low, high = survey(shape, steps, ndim, 1)
    is_aligned = (data | bits * itemsize) % VECTOR_BYTES == 0
    if tensor_key(ndim, unit_axis, contiguous, is_aligned, small) != step[Tensor.key] or high < 0:
        return False
    _words(target)[0], size = data, _SMALL_BYTES if small else _LARGE_BYTES
    for axis in range(ndim):
        _store_integer(target + 8 + size * axis, shape[axis], size)
        _store_integer(target + 8 + size * (ndim + axis), steps[axis], size)
    extent[0], extent[1], extent[2] = data + low * itemsize, data + (high + 1) * itemsize, 0
    return True


def _is_plain(api: Any, tensor: Any) -> Any:
    """Not so if it is lazily negated, as the imaginary part of a conjugate is."""
    argument = local(1, i64)
    argument[0] = tensor
    method = api[Api.PyObject_VectorcallMethod]
    answer = call_c(method, i64, api[Api.is_neg_name], _at(argument), i64(1), i64(0))
    return _settle(api, answer) == api[Api.false]


def _current_stream(step: Any) -> Any:
    stream, device = local(1, i64), step[Tensor.device]
    failed = call_c(
        _words(step[Tensor.table])[_CURRENT_STREAM],
        i32,
        i32(device),
        i32(device >> 32),
        _at(stream),
    )
    return _NO_STREAM if failed else stream[0]
