"""The launcher. It is compiled by pyptx, and runs as a C function of CPython's.

It tries each plan in turn, until one fits the call. Whatever is unusual, every error in the
arguments included, it leaves to the Python path. `format` describes the plans.
"""

from __future__ import annotations

from typing import Any

from pyptx.abi.layout import survey
from pyptx.abi.signature import VECTOR_BYTES
from pyptx.abi.types import f32, f64, i32, i64, u8, u64
from pyptx.driver.memory import KNOWN_STREAMS
from pyptx.lang.bits import bitcast, clz, mul_hi
from pyptx.lang.compile_time import Const
from pyptx.lang.internal import array_at, call_c
from pyptx.lang.memory import address, local
from pyptx.runtime.launch.native import format
from pyptx.runtime.launch.native.format import Api, Header, Operation, Packed

Word = Any  # an i64: a number, or the address of anything
Words = Any  # an array of them

_UNBOUNDED = 1 << 28
_WORD = 8
_GAVE_UP = -1
_MOST_NEGATIVE = -(1 << 63)


def _words(at: Word) -> Words:
    return array_at(at, _UNBOUNDED, i64)


def _at(array: Words) -> Word:
    return i64(address(array))


def _item(api: Words, items: Word, index: Word) -> Word:
    return call_c(api[Api.PyTuple_GetItem], i64, items, i64(index))


def _hold(api: Words, thing: Word) -> None:
    call_c(api[Api.Py_IncRef], None, thing)


def _drop(api: Words, thing: Word) -> None:
    call_c(api[Api.Py_DecRef], None, thing)


def _call(api: Words, function: Word, args: Word, count: Word, names: Word) -> Word:
    return call_c(api[Api.PyObject_Vectorcall], i64, function, args, i64(count), i64(names))


def launch(self: Word, args: Word, count: Word, names: Word, bytes_offset: Const[int]) -> Word:
    """`args` has the settings, and then the call's arguments."""
    api, settings = _words(self + bytes_offset), _words(args)[0]
    plans = call_c(api[Api.PyList_GetItem], i64, _item(api, settings, format.PLANS), i64(0))
    _hold(api, plans)  # another thread may replace them
    result = i64(_GAVE_UP)
    total = call_c(api[Api.PyTuple_Size], i64, plans)
    first = _plan(api, plans, 0, bytes_offset)
    # A program tends to repeat its calls in the order in which it first made them.
    number = min(first[Header.latest], total - 1)
    for _ in range(total):
        plan = _plan(api, plans, number, bytes_offset)
        if plan[Header.count] == count - 1:
            result = _attempt(api, plan, args + _WORD, names, settings)
            if result != _GAVE_UP:
                first[Header.latest] = number
                break
        number = number + 1 if number + 1 < total else 0
    _drop(api, plans)
    if result != _GAVE_UP:
        return result
    return _call(api, _item(api, settings, format.FALLBACK), args + _WORD, count - 1, names)


def _plan(api: Words, plans: Word, number: Word, bytes_offset: Const[int]) -> Words:
    return _words(_words(_item(api, _item(api, plans, number), 0) + bytes_offset)[0])


def _attempt(api: Words, plan: Words, args: Word, names: Word, settings: Word) -> Word:
    """Run it in its own frame; or in a copy, while another call is using that."""
    start, spare = plan[Header.frame], i64(0)
    if plan[Header.is_busy]:
        size = _WORD * plan[Header.frame_words] + format.FRAME_ALIGN
        spare = call_c(api[Api.PyMem_Malloc], i64, size)
        if not spare:
            return _GAVE_UP
        start = spare + -spare % format.FRAME_ALIGN
        for place in range(plan[Header.frame_words]):
            _words(start)[place] = _words(plan[Header.frame])[place]
    else:
        plan[Header.is_busy] = 1
    frame = _words(start)
    frame[format.ARGUMENTS], frame[format.KEYWORDS], frame[format.SETTINGS] = args, names, settings
    result = _run(api, plan, frame)
    if spare:
        call_c(api[Api.PyMem_Free], None, spare)
    else:
        plan[Header.is_busy] = 0
    return result


def _run(api: Words, plan: Words, frame: Words) -> Word:
    """Gives the call's result, zero if it raised, or _GAVE_UP."""
    scratch = frame[plan[Header.arguments] :]
    owned, owned_count = frame[plan[Header.owned] :], 0
    next_at, is_committed, result = plan[Header.code], False, i64(0)
    while True:
        instruction = _words(next_at)
        operation, target, count = instruction[0], instruction[1], instruction[2]
        operands = instruction[format.HEAD_WORDS :]
        next_at += _WORD * (format.HEAD_WORDS + count)
        if operation == Operation.finish:
            result = frame[operands[0]]
            _hold(api, result)
            break
        is_committed |= operation == Operation.commit
        succeeded, is_owned = _execute(api, operation, frame, target, operands, count, scratch)
        if not succeeded:
            result = i64(0) if is_committed or _was_interrupted(api) else i64(_GAVE_UP)
            break
        if is_owned:
            owned[owned_count] = frame[target]
            owned_count += 1
    for number in range(owned_count):
        _drop(api, owned[number])
    return result


def _was_interrupted(api: Words) -> bool:
    """Ctrl-C must get through. Any ordinary exception is left for the Python path to raise."""
    if not call_c(api[Api.PyErr_Occurred], i64):
        return False
    if not call_c(api[Api.PyErr_ExceptionMatches], i32, api[Api.exception]):
        return True
    call_c(api[Api.PyErr_Clear], None)
    return False


def _execute(
    api: Words,
    operation: Word,
    frame: Words,
    target: Word,
    operands: Words,
    count: Word,
    scratch: Words,
) -> tuple[bool, bool]:
    """Gives whether it succeeded, and whether its result is a reference to let go of."""
    a, b, c = frame[operands[0]], frame[operands[1]], frame[operands[2]]
    value, succeeded, is_owned = i64(0), True, False
    if operation == Operation.require:
        succeeded = a == b
    elif operation == Operation.require_between:
        succeeded = b <= a <= c
    elif operation == Operation.require_at:
        succeeded = _words(a + b)[0] == c
    elif operation == Operation.require_known:
        succeeded = any(_words(a)[i] == b + 1 for i in range(KNOWN_STREAMS))
    elif operation == Operation.require_overlaps:
        succeeded = _overlap_as_planned(frame, operands, count // 2)
    elif operation == Operation.load:
        value = _words(a + b)[0]
        for i in range(1, c):
            frame[target + i] = _words(a + b)[i]
    elif operation == Operation.locate:
        value = _at(frame) + a
    elif operation == Operation.store:
        _store(_at(frame) + a, b, c)
    elif operation == Operation.store_float:
        number = call_c(api[Api.PyFloat_AsDouble], f64, b)
        bits = bitcast(number, i64) if c == _WORD else i64(bitcast(f32(number), i32))
        _store(_at(frame) + a, bits, c)
    elif operation == Operation.pack_array:
        succeeded, value, frame[target + 1] = _pack_array(frame, operands, count)
    elif operation == Operation.unbox:
        overflow = local(1, i32)
        value = call_c(api[Api.PyLong_AsLongLongAndOverflow], i64, a, _at(overflow))
        succeeded = overflow[0] == 0
    elif operation == Operation.call_c:
        value = _call_c(frame, operands, count)
    elif operation == Operation.call_c_int:
        value = i64(i32(_call_c(frame, operands, count)))
    elif operation == Operation.call_c_object:
        value = _call_c(frame, operands, count)
        succeeded = is_owned = value != 0
    elif operation == Operation.call_c_waiting:
        thread = call_c(api[Api.PyEval_SaveThread], i64)
        value = i64(i32(_call_c(frame, operands, count)))
        call_c(api[Api.PyEval_RestoreThread], None, thread)
    elif operation == Operation.call:
        for i in range(b):
            scratch[i] = frame[operands[2 + i]]
        value = _call(api, a, _at(scratch), b, 0)
        succeeded = is_owned = value != 0
    elif operation == Operation.call_if_none:
        value = a
        if a == api[Api.none]:
            scratch[0] = c
            value = _call(api, b, _at(scratch), 1, 0)
            succeeded = is_owned = value != 0
    elif operation == Operation.call_unless_zero:
        if a:
            scratch[0] = call_c(c, i64, a)
            value = _call(api, b, _at(scratch), 1, 0)
            _drop(api, scratch[0])
            succeeded = is_owned = value != 0
    elif operation == Operation.make_tuple:
        value = _make_tuple(api, frame, operands[1:], a)
        succeeded = is_owned = value != 0
    elif operation != Operation.commit:
        succeeded, value = _calculate(operation, a, b)
    frame[target] = value
    return succeeded, is_owned


def _calculate(operation: Word, a: Word, b: Word) -> tuple[bool, Word]:
    """Gives whether the result is Python's, and that result."""
    if operation == Operation.add:
        return (a ^ (a + b)) & (b ^ (a + b)) >= 0, a + b
    if operation == Operation.subtract:
        return (a ^ b) & (a ^ (a - b)) >= 0, a - b
    if operation == Operation.multiply:
        return mul_hi(a, b) == (a * b) >> 63, a * b
    if operation in (Operation.divide, Operation.remainder):
        if b == 0 or a == _MOST_NEGATIVE:
            return False, a
        return True, a // b if operation == Operation.divide else a % b
    if operation == Operation.minimum:
        return True, min(a, b)
    if operation == Operation.maximum:
        return True, max(a, b)
    if operation == Operation.bit_and:
        return True, a & b
    if operation == Operation.bit_or:
        return True, a | b
    if operation == Operation.bit_xor:
        return True, a ^ b
    if operation == Operation.shift_left:
        return 0 <= b < 64 and (a << b) >> b == a, a << b
    if operation == Operation.shift_right:
        return 0 <= b < 64, a >> b
    if operation == Operation.count_bits:
        return True, 64 - i64(clz(u64(abs(a))))
    if operation == Operation.less:
        return True, i64(a < b)
    return True, i64(a == b)


def _store(target: Word, value: Word, size: Word) -> None:
    if size == _WORD:
        _words(target)[0] = value
    elif size == 4:
        array_at(target, 1, i32)[0] = value
    else:
        for i in range(size):
            array_at(target, size, u8)[i] = value >> 8 * i


def _call_c(frame: Words, operands: Words, count: Word) -> Word:
    """A C function ignores arguments beyond its own, so two lengths serve for all."""
    function = frame[operands[0]]
    few = format.FEW_C_ARGUMENTS
    if count == 1 + few:
        return call_c(function, i64, *[frame[operands[1 + i]] for i in range(few)])
    return call_c(function, i64, *[frame[operands[1 + i]] for i in range(format.MAX_C_ARGUMENTS)])


def _make_tuple(api: Words, frame: Words, items: Words, count: Word) -> Word:
    made = call_c(api[Api.PyTuple_New], i64, count)
    for i in range(count if made else 0):
        _hold(api, frame[items[i]])
        call_c(api[Api.PyTuple_SetItem], i32, made, i64(i), frame[items[i]])
    return made


def _overlap_as_planned(frame: Words, operands: Words, count: Word) -> bool:
    for j in range(count):
        this, found = frame[operands[2 * j] :], 0
        for i in range(j):
            other = frame[operands[2 * i] :]
            found |= (max(this[0], other[0]) < min(this[1], other[1])) << i
        if found != frame[operands[2 * j + 1]]:
            return False
    return True


def _pack_array(frame: Words, operands: Words, count: Word) -> tuple[bool, Word, Word]:
    """Gives whether it is of the planned kind, and the bytes that it covers."""
    offset, start, kind, itemsize, unit, align, slot_bytes = [
        frame[operands[i]] for i in range(len(Packed))
    ]
    rank = (count - len(Packed)) // 2
    shape, steps = local(format.MAX_RANK, i64), local(format.MAX_RANK, i64)
    is_whole = start & (align - 1) == 0
    for axis in range(rank):
        shape[axis] = frame[operands[len(Packed) + axis]]
        stride = frame[operands[len(Packed) + rank + axis]]
        steps[axis] = _quotient(stride, unit)
        is_whole &= shape[axis] <= 1 or steps[axis] * unit == stride
    unit_axis, contiguous, small, bits, low, high = survey(
        shape, steps, rank, _quotient(itemsize, unit)
    )
    is_aligned = (start | bits * unit) % VECTOR_BYTES == 0
    target = _at(frame) + offset
    _store(target, start, _WORD)
    for axis in range(rank):
        _store(target + _WORD + slot_bytes * axis, shape[axis], slot_bytes)
        _store(target + _WORD + slot_bytes * (rank + axis), steps[axis], slot_bytes)
    fits = is_whole and format.array_kind(unit_axis, contiguous, is_aligned, small) == kind
    return fits, start + low * unit, start + high * unit + itemsize


def _quotient(number: Word, unit: Word) -> Word:
    """A division would take longer than all the rest."""
    return number // unit if unit & (unit - 1) else number >> 63 - i64(clz(u64(unit)))
