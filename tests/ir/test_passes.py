"""Each pass, on IR that is written by hand."""

import re

import pytest

import pyptx as px
from pyptx.ir import pipeline
from pyptx.ir.passes import expand, splitting
from pyptx.ir.reader import from_text
from pyptx.ir.text import to_text
from pyptx.ir.types import BF16
from pyptx.ir.verify import verify

PASSES = {each.name: each.run for each in pipeline.PASSES}
SMALL = "i32 in [0, 1000]"


def after(passes, parameters, body, overlap=False):
    module = from_text(f"kernel @0 k({parameters}) {{\n{body.strip()}\nreturn\n}}")
    if overlap:
        module.overlaps = [tuple(module.arrays[:2])]
    for each in passes:
        PASSES.get(each, each)(module)
        verify(module)
    text = to_text(module)
    assert to_text(from_text(text)) == text
    return text


def ops_in(text):
    """Each op's name with its result's type, apart from the moves that passes leave."""
    found = re.findall(r"^ +(?:%\d+: (\w+)[^=]* = )?([a-z_]+)", text, re.MULTILINE)
    return [f"{name} {type}".strip() for type, name in found if name not in ("convert", "return")]


def test_dead_code_goes_even_if_a_loop_carries_it():
    body = """
        %2: f32 = load %0 align=4
        %3: i32, %4: i32 = loop ^0 (%5: i32, %6: i32) from i32(0), i32(1) {
          %7: i32 = mul %6, i32(3)
          %8: i32 = add %5, i32(1)
          %9: bool = lt %8, %1
          if ^1 %9 {
            repeat ^0 %8, %7
          } else {
            exit ^0 %8, %7
          }
          unreachable
        }
        store %0, %3 align=4"""
    found = ops_in(after(["dead_code"], "%0: ptr, %1: i32", body))
    assert "load f32" not in found and "mul i32" not in found
    assert "add i32" in found and "store" in found


@pytest.mark.parametrize("bound", [SMALL, "i32"])
def test_narrow_divides_by_a_power_of_two_in_32_bits(bound):
    body = """
        %2: i64 = convert %1
        %3: i64 = floordiv %2, i64(8)
        store %0, %3 align=8"""
    assert ops_in(after(["narrow", "tidy"], f"%0: ptr, %1: {bound}", body)) == ["shr i32", "store"]


@pytest.mark.parametrize(("index", "wraps"), [(SMALL, False), ("i32", True)])
def test_narrow_drops_a_wrap_only_if_the_index_is_not_negative(index, wraps):
    body = """
        %2: i64 = convert %1
        %3: i64 = wrap %2, i64(5000)
        %4: ptr = offset %0, %3 scale=4
        store %4, f32(1.0) align=4"""
    found = ops_in(after(["narrow", "tidy"], f"%0: ptr, %1: {index}", body))
    assert ("wrap i64" in found) == wraps


def test_narrow_decides_a_branch_and_raises_alignment():
    body = """
        %2: bool = lt %1, i32(2000)
        if ^0 %2 {
          store %0, f32(1.0) align=4
          exit ^0
        } else {
          store %0, f32(2.0) align=4
          exit ^0
        }"""
    text = after(["narrow", "tidy"], f"%0: ptr multiple of 16, %1: {SMALL}", body)
    assert "f32(1.0) align=16" in text and "f32(2.0)" not in text


def test_narrow_copies_a_loop_whose_start_may_be_negative():
    body = """
        %2: i64 = load %0 align=8
        block ^0 {
          loop ^1 (%3: i64) from %2 {
            %4: bool = lt %3, %1
            if ^2 %4 {
              exit ^2
            } else {
              exit ^0
            }
            %5: i64 = wrap %3, %1
            %6: ptr = offset %0, %5 scale=8
            store %6, %3 align=8
            %7: i64 = add %3, i64(1)
            repeat ^1 %7
          }
          unreachable
        }"""
    found = ops_in(after(["narrow", "tidy"], "%0: ptr, %1: i64 in [0, 1000]", body))
    assert (found.count("loop"), found.count("wrap i64")) == (2, 1)


@pytest.mark.parametrize(("work", "is_flat"), [("add %1, i32(1)", True), ("mod i32(7), %1", False)])
def test_flatten_selects_between_cheap_values(work, is_flat):
    body = f"""
        %2: bool = lt %1, i32(5)
        %3: i32 = if ^0 %2 {{
          %4: i32 = {work}
          exit ^0 %4
        }} else {{
          exit ^0 %1
        }}
        store %0, %3 align=4"""
    found = ops_in(after(["flatten"], "%0: ptr, %1: i32", body))
    assert ("select i32" in found, "if i32" in found) == (is_flat, not is_flat)


@pytest.mark.parametrize(
    ("between", "overlap", "expected"),
    [("", False, ["%0", "%1"]), ("barrier\n", False, ["%0"]), ("", True, [])],
)
def test_noalias(between, overlap, expected):
    body = f"%2: f32 = load %0 align=4\n{between}store %1, %2 align=4"
    text = after(["noalias"], "%0: ptr, %1: ptr", body, overlap)
    assert re.findall(r"(%\d): ptr noalias", text) == expected


def test_an_atomic_that_is_not_native_becomes_a_loop():
    body = "%1: f32 = atomic %0, f32(1.0) name='max' order='relaxed' scope='device' space='global'"
    found = ops_in(after([lambda m: expand.expand_atomics(m, lambda *_: False)], "%0: ptr", body))
    assert found[:2] == ["atomic_load u32", "loop u32"] and "atomic_cas u32" in found


def test_narrow_floats_are_computed_in_f32():
    body = "%2: bf16 = add %1, %1\nstore %0, %2 align=2"
    text = after([lambda m: expand.expand_narrow_floats(m, {BF16})], "%0: ptr, %1: bf16", body)
    assert "add f32" in ops_in(text) and "add bf16" not in ops_in(text)


def test_splitting_keeps_every_store_in_order():
    body = "\n".join(f"store %0, i32({i}) align=4" for i in range(600))
    text = after([lambda m: splitting.split_large_kernel(m, lambda op: 1)], "%0: ptr", body)
    kernel, *pieces = text.split("func @")
    assert len(pieces) == kernel.count("call") == 4
    assert re.findall(r"i32\((\d+)\)", "".join([*pieces, kernel])) == list(map(str, range(600)))


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("%1: f32 = load %0", "lacks the attribute `align`"),
        ("%1: f32 = load %0 align=4 small", "cannot have the attribute `small`"),
        ("%1: f32 = load %0 align='4'", "cannot have '4' as its `align`"),
    ],
)
def test_attributes_are_checked(line, problem):
    with pytest.raises(px.CompileError, match=problem):
        after([], "%0: ptr", line)


def test_a_listing_after_each_pass():
    @px.kernel
    def double(a):
        a[px.global_idx.x] *= 2

    compiled = double.compile(px.Array[px.f32, 1], arch="cpu")
    texts = {name: str(compiled.show(after=name)) for name in PASSES}
    assert "wrap" in texts["dead_code"] and "wrap" not in texts["tidy"]
    assert "noalias" in texts["noalias"] and "noalias" not in texts["flatten"]
    with pytest.raises(px.Error, match="there is no pass 'fold'"):
        compiled.show(after="fold")


def test_aliases_of_values_are_forwarded():
    body = """
        %2: f32 = convert %1
        %3: f32 = convert %2
        %4: f32 = convert f32(2.0)
        store %0, %3, %4 align=4
    """
    text = after(["forward", "tidy"], "%0: ptr, %1: f32", body)
    assert "%2: f32 = convert f32(2.0)\n  store %0, %1, %2" in text
