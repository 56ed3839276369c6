"""The rules that differ on NVIDIA GPUs.

LLVM ends the process on an intrinsic that the target lacks, so only ones that every supported
architecture has appear here unguarded.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import ClassVar

from pyptx.abi.architectures import MAX_STATIC_SHARED
from pyptx.errors import CompileError, Span
from pyptx.ir import ops
from pyptx.ir.analysis.shared_memory import lay_out_shared
from pyptx.ir.nodes import Constant, Function, Module, Op, Value
from pyptx.ir.types import BF16, BOOL, F8E4M3, F8E5M2, F16, F32, F64, Type
from pyptx.llvm import arithmetic, memory
from pyptx.llvm.emitter import Emitter, Rule, escape
from pyptx.nvptx import child_launch
from pyptx.nvptx.line_info import MODULE_FLAG, LineTable

_REGISTERS = {"thread_idx": "tid", "block_idx": "ctaid", "block_dim": "ntid", "grid_dim": "nctaid"}
_PLAIN_REGISTERS = {"lane": "laneid", "dynamic_shared_bytes": "dynamic_smem_size"}
_FAST_MATH = frozenset({"exp", "exp10", "log", "log2", "log10", "sin", "cos", "tan"})
_PTX_SCOPES = {"block": "cta", "cluster": "cluster", "device": "gpu", "system": "sys"}
_MAX_RUN = 256  # accesses
_SMALL_LOOP = 24  # ops
_WARP_SIZE = 32
_HOPPER = 90  # the first compute capability with clusters, and with atomic sums of bf16
_UPPER_HALF = -(1 << 16)  # of an i32
_PURE = " nounwind willreturn memory(none)"
_GLOBAL = "ptr addrspace(1)"
_TENSOR_MAP = 'ptr byval([128 x i8]) align 64 "nvvm.grid_constant"'
ASM_MARKER = "// pyptx asm "


def has_native_atomic(name: str, type: Type, capability: int) -> bool:
    if type.is_float and name == "add":
        return type in (F16, F32, F64) or (type is BF16 and capability >= _HOPPER)
    return type.bits >= 32 and (type.is_int or name == "exchange")


def entry_name(name: str) -> str:
    """A kernel's name as a PTX identifier. The prefix keeps it clear of reserved words."""
    return "px_" + re.sub(r"[^A-Za-z0-9_]", lambda match: f"_{ord(match[0]):x}", name)


def _register(e: NvptxEmitter, op: Op) -> str:
    name, _, axis = op.attrs["name"].partition(".")
    register = f"{_REGISTERS[name]}.{axis}" if axis else _PLAIN_REGISTERS[name]
    bounds = f"range(i32 {op.attrs['low']}, {op.result.type.wrap(op.attrs['high'] + 1)})"
    value = e.let(f"call {bounds} i32 @llvm.nvvm.read.ptx.sreg.{register}()")
    if name == "dynamic_shared_bytes" and e.hosted_shared:
        return e.let(f"sub i32 {value}, {e.hosted_shared}")
    return value


def _shared(e: NvptxEmitter, op: Op) -> str:
    buffer = op.attrs.get("buffer")
    if buffer and not e.hosted_shared:
        name = f"@pyptx_shared_{list(e.shared.offsets).index(buffer)}"
        storage = f"internal addrspace(3) global [{buffer.size} x i8] undef, align {buffer.align}"
        offset = 0
    else:
        name = "@pyptx_dynamic_shared"
        storage = f"external addrspace(3) global [0 x i8], align {e.shared.align}"
        offset = e.shared.offsets[buffer] if buffer else e.hosted_shared
    e.globals[name] = f"{name} = {storage}"
    start = f"getelementptr (i8, ptr addrspace(3) {name}, i32 {offset})" if offset else name
    return f"addrspacecast (ptr addrspace(3) {start} to ptr)"


def _math(e: NvptxEmitter, op: Op) -> str:
    name = op.attrs["name"]
    type = op.result.type
    if name in arithmetic.MATH_INTRINSICS:
        return arithmetic.intrinsic(e, op, arithmetic.MATH_INTRINSICS[name])
    if type is not F32:
        symbol = f"__nv_{name}"
    elif e.module.options.fastmath and name in _FAST_MATH:
        symbol = f"__nv_fast_{name}f"
    else:
        symbol = f"__nv_{name}f"
    e.libdevice.setdefault(symbol, op.span)
    return arithmetic.call_library(e, op, symbol)


def _convert(e: NvptxEmitter, op: Op) -> str:
    source, target = op.args[0].type, op.result.type
    if target is F32 and (lower := e.lower_halves.get(op.args[0])):
        # One instruction, where ptxas would move the half down and then up again.
        pair = "<2 x bfloat> poison"
        for i, half in enumerate((lower, op.args[0])):
            pair = f"<2 x bfloat> {e.let(f'insertelement {pair}, {e.typed(half)}, i32 {i}')}"
        bits = e.let(f"and i32 {e.let(f'bitcast {pair} to i32')}, {_UPPER_HALF}")
        return e.let(f"bitcast i32 {bits} to float")
    if source is BF16 and target is F32 and e.module.options.fastmath:
        # A conversion that flushes subnormals runs at a quarter of a shift's rate.
        bits = e.let(f"zext i16 {e.let(f'bitcast {e.typed(*op.args)} to i16')} to i32")
        return e.let(f"bitcast i32 {e.let(f'shl i32 {bits}, 16')} to float")
    if source not in (F32, F64) or not target.is_int or target.bits < 32:
        return arithmetic.convert(e, op)
    # The instruction saturates, but only from f32 to 32 bits does it turn NaN into 0.
    t = e.type(target)
    value = e.typed(*op.args)
    letter = "f" if source is F32 else "d"
    sign = "" if target.is_signed else "u"
    size = "i" if target.bits == 32 else "ll"
    result = e.let(f"call {t} @llvm.nvvm.{letter}2{sign}{size}.rz({value})")
    if source is F32 and target.bits == 32:
        return result
    return e.let(f"select i1 {e.let(f'fcmp uno {value}, 0.0')}, {t} 0, {t} {result}")


def _shift(e: NvptxEmitter, op: Op) -> str | Sequence[str] | None:
    type = op.result.type
    count = op.args[1]
    if type.bits < 64 or op.attrs.get("safe") or isinstance(count, Constant):
        return arithmetic.RULES[op.spec](e, op)
    # LLVM merges the usual range test into PTX's shift, which sees only 32 bits of the count. And
    # ptxas 13.0 ignores a shift of a product once it knows that the count is 64.
    clamped = e.let(f"trunc i64 {e.let(f'call i64 @llvm.umin({e.typed(count)}, i64 63)')} to i32")
    instruction = "shl.b64" if op.spec is ops.SHL else f"shr.{'s' if type.is_signed else 'u'}64"
    callee = f'asm "{instruction} $0, $1, $2;", "=l,l,r"'
    (shifted,) = e.call([type], callee, f"{e.typed(op.args[0])}, i32 {clamped}", _PURE)
    if instruction == "shr.s64":
        return shifted
    return e.let(f"select i1 {e.let(f'icmp ult {e.typed(count)}, 64')}, i64 {shifted}, i64 0")


def _access(e: NvptxEmitter, op: Op) -> str | Sequence[str] | None:
    """LLVM's vectoriser takes quadratic time over a run of accesses, so long runs are cut."""
    e.accesses[e.block] += 1
    if e.accesses[e.block] % _MAX_RUN == 0:
        e.do('call void asm sideeffect "", ""() memory(inaccessiblemem: readwrite)')
    if op.spec is ops.LOAD and op.result.type is BF16 and op.attrs["align"] >= 4:
        e.lower_halves.update(zip(op.results[1::2], op.results[::2], strict=False))
    return memory.RULES[op.spec](e, op)


def _prefetch(e: NvptxEmitter, op: Op) -> None:
    """LLVM has the instruction only from sm_90 on, though every GPU has it."""
    address = e.let(f"addrspacecast {e.typed(*op.args)} to {_GLOBAL}")
    callee = 'asm sideeffect "prefetch.global.L2 [$0];", "l"'
    e.do(f"call void {callee}({_GLOBAL} {address}) memory(inaccessiblemem: readwrite)")


def _atomic(e: NvptxEmitter, op: Op) -> str:
    order = op.attrs["order"]
    scope = e.scope(op)
    if order == "relaxed" and scope != "system":
        return memory.atomic(e, op)
    # LLVM drops the order and the scope of an `atomicrmw`.
    name = op.attrs["name"]
    type = op.result.type
    if name == "exchange":
        instruction = f"exch.b{type.bits}"
    elif name in ("and", "or", "xor"):
        instruction = f"{name}.b{type.bits}"
    elif type.is_float:
        instruction = f"add.noftz.{type}" if type.is_narrow_float else f"add.{type}"
    else:
        instruction = f"{name}.{'s' if type.is_signed and name != 'add' else 'u'}{type.bits}"
    if order == "seq_cst":
        e.do(f"fence {e.scopes[scope]} seq_cst")
        order = "acq_rel"
    pointer = e.typed(op.args[0])
    space = ""
    if op.attrs["space"] == "shared":  # a global pointer needs no conversion to be generic
        pointer = e.shared_address(pointer)
        space = ".shared"
    text = f"atom.{order}.{_PTX_SCOPES[scope]}{space}.{instruction} $0, [$1], $2;"
    letter = _constraint(type)
    constraints = f"={letter},{'r' if space else 'l'},{letter},~{{memory}}"
    callee = f'asm sideeffect "{text}", "{constraints}"'
    return e.call([type], callee, f"{pointer}, {e.typed(op.args[1])}")[0]


def _constraint(type: Type) -> str:
    if type is BOOL:
        return "b"
    return {F32: "f", F64: "d"}.get(type) or {16: "h", 32: "r", 64: "l"}[type.bits]


def _asm(e: NvptxEmitter, op: Op) -> list[str]:
    """`tied` maps an operand to the result that shares its register."""
    constraints = [f"={_constraint(result.type)}" for result in op.results]
    constraints += [
        str(op.attrs["tied"].get(i, _constraint(x.type))) for i, x in enumerate(op.args)
    ]
    number = len(e.asm_spans)
    e.asm_spans.append(op.span)
    if op.spec is ops.ASM:
        keywords = "asm sideeffect"
        attributes = " convergent nounwind"
        constraints.append("~{memory}")
    else:
        keywords = "asm"
        attributes = _PURE
        # LLVM merges repeats only if their texts are equal.
        number = e.pure_asm.setdefault(op.attrs["text"], number)
    text = f"{ASM_MARKER}{number}\n\t{op.attrs['text']}"
    callee = f'{keywords} "{escape(text.encode())}", "{",".join(constraints)}"'
    return e.call([result.type for result in op.results], callee, e.typed(*op.args), attributes)


def _shuffle(e: NvptxEmitter, op: Op) -> str:
    mode = op.attrs["mode"]
    last_lane = 0 if mode == "up" else _WARP_SIZE - 1
    return e.let(f"call i32 @llvm.nvvm.shfl.sync.{mode}.i32({e.typed(*op.args)}, i32 {last_lane})")


def _nvvm(name: str) -> Rule:
    return lambda e, op: e.call(
        [result.type for result in op.results], f"@llvm.nvvm.{name}", e.typed(*op.args)
    )


def _shared_pointer(e: NvptxEmitter, op: Op) -> str:
    shared = e.let(f"inttoptr {e.typed(*op.args)} to ptr addrspace(3)")
    return e.let(f"addrspacecast ptr addrspace(3) {shared} to ptr")


def _peer(e: NvptxEmitter, op: Op) -> str:
    return e.let(f'call ptr asm "mapa.u64 $0, $1, $2;", "=l,l,r"({e.typed(*op.args)}){_PURE}')


def _cluster_barrier(e: NvptxEmitter, op: Op) -> None:
    e.do("call void @llvm.nvvm.barrier.cluster.arrive()")
    e.do("call void @llvm.nvvm.barrier.cluster.wait()")


def _stack_pointer(e: NvptxEmitter, op: Op) -> str:
    pointer = e.let('call i32 asm sideeffect "stacksave.u32 $0;", "=r"()')
    return e.let(f"zext i32 {pointer} to i64")


def _call(e: NvptxEmitter, op: Op) -> list[str]:
    function = op.attrs["function"]
    args = []
    for arg, param in zip(op.args, function.body.params, strict=True):
        text = e.typed(arg)
        if param in function.global_pointers:
            text = f"{_GLOBAL} {e.let(f'addrspacecast {text} to {_GLOBAL}')}"
        args.append(text)
    return e.call(function.results, e.symbol(function), ", ".join(args))


class NvptxEmitter(Emitter):
    rules: ClassVar[dict[ops.OpSpec, Rule]] = {
        **arithmetic.RULES,
        **memory.RULES,
        ops.MATH: _math,
        ops.CONVERT: _convert,
        ops.LOAD: _access,
        ops.STORE: _access,
        ops.PREFETCH: _prefetch,
        ops.CALL: _call,
        ops.LAUNCH: child_launch.launch,
        ops.SHL: _shift,
        ops.SHR: _shift,
        ops.REGISTER: _register,
        ops.SHARED: _shared,
        ops.DYNAMIC_SHARED: _shared,
        ops.ATOMIC: _atomic,
        ops.ASM: _asm,
        ops.PURE_ASM: _asm,
        ops.STACK_POINTER: _stack_pointer,
        ops.CLOCK: _nvvm("read.ptx.sreg.clock64"),
        ops.SLEEP: _nvvm("nanosleep"),
        ops.BARRIER: lambda e, op: e.do("call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)"),
        ops.BARRIER_COUNT: lambda e, op: e.let(
            f"call i32 @llvm.nvvm.barrier.cta.red.popc.aligned.all(i32 0, {e.typed(*op.args)})"
        ),
        ops.SHARED_ADDRESS: lambda e, op: e.shared_address(e.typed(*op.args)).split()[1],
        ops.SHARED_POINTER: _shared_pointer,
        ops.PEER: _peer,
        ops.TENSOR_MAP: lambda e, op: e.let(f"ptrtoint ptr %map{op.attrs['number']} to i64"),
        ops.CLUSTER_BARRIER: _cluster_barrier,
        ops.WARP_SYNC: _nvvm("bar.warp.sync"),
        ops.SHUFFLE: _shuffle,
        ops.BALLOT: _nvvm("vote.ballot.sync"),
        ops.MATCH: lambda e, op: _nvvm(f"match.any.sync.i{op.args[1].type.bits}")(e, op),
        ops.ACTIVE_MASK: _nvvm("activemask"),
    }
    soft_floats = frozenset({F8E4M3, F8E5M2})
    constant_space = 4

    def __init__(self, module: Module, capability: int, line_info: bool = False) -> None:
        super().__init__(module)
        self._lines = LineTable() if line_info else None
        self.shared = lay_out_shared(module)
        # Static buffers past PTX's limit move to the front of dynamic shared memory.
        self.hosted_shared = self.shared.size if self.shared.size > MAX_STATIC_SHARED else 0
        self.libdevice: dict[str, Span | None] = {}
        self.asm_spans: list[Span | None] = []
        self.pure_asm: dict[str, int] = {}
        self.accesses: Counter[str] = Counter()  # in each LLVM block
        self.lower_halves: dict[Value, Value] = {}  # for each bf16 that was loaded above another
        self._has_clusters = capability >= _HOPPER
        self.scopes = {
            "block": 'syncscope("block")',
            "cluster": f'syncscope("{"cluster" if self._has_clusters else "block"}")',
            "device": 'syncscope("device")',
            "system": "",
        }

    def scope(self, op: Op) -> str:
        scope: str = op.attrs["scope"]
        return "block" if scope == "cluster" and not self._has_clusters else scope

    def shared_address(self, pointer: str) -> str:
        shared = self.let(f"addrspacecast {pointer} to ptr addrspace(3)")
        return f"i32 {self.let(f'ptrtoint ptr addrspace(3) {shared} to i32')}"

    def unrolling(self, loop: Op) -> int | str | None:
        """ptxas schedules a larger body better if it does the unrolling itself."""
        work = (
            op
            for op in loop.regions[0].walk()
            if op.spec is not ops.CONVERT and op.spec.effect is not ops.Effect.CONTROL
        )
        is_large = next(islice(work, _SMALL_LOOP, None), None) is not None
        return super().unrolling(loop) or ("runtime.disable" if is_large else None)

    def locate(self, op: Op) -> None:
        if self._lines:
            self.location = self._lines.location(op.span)

    def parameters(self, function: Function, noalias: bool = False) -> list[str]:
        """Pointers to global memory are passed as such, so that a callee uses `ld.global`."""
        texts = super().parameters(function, noalias)
        for i, param in enumerate(function.body.params):
            if param in function.global_pointers:
                name = self.name(param)
                texts[i] = texts[i].replace("ptr", _GLOBAL, 1) + ".global"
                self.prologue.append(f"{name} = addrspacecast {_GLOBAL} {name}.global to ptr")
        return texts

    def float_attributes(self) -> str:
        flushes = self.module.options.fastmath
        return '"denormal-fp-math-f32"="preserve-sign,preserve-sign"' if flushes else ""

    def _define(self, function: Function) -> str:
        attributes = f"convergent {self.float_attributes()}"
        if options := function.options:
            bounds = {
                "maxntid": options.max_threads,
                "minctasm": options.min_blocks,
                "maxnreg": options.max_registers,
            }
            attributes += "".join(f' "nvvm.{name}"="{n}"' for name, n in bounds.items() if n)
        is_entry = function is self.module.entry
        cluster = self.module.cluster
        if is_entry and cluster != (1, 1, 1) and self._has_clusters:
            attributes += f' "nvvm.cluster_dim"="{",".join(map(str, cluster))}"'
        if self._lines:
            span = next((op.span for op in function.body.walk() if op.span), None)
            attributes += self._lines.start_function(function.name, span)
        if not options:
            return self.define_callee(function, attributes)
        name = f"@{entry_name(function.name)}" if is_entry else self.symbol(function)
        map_count = self.module.tensor_maps if is_entry else 0
        maps = [f"{_TENSOR_MAP} %map{i}" for i in range(map_count)]
        params = ", ".join([*self.parameters(function, noalias=True), *maps])
        return self.define(
            function, f"define ptx_kernel void {name}({params}) nounwind {attributes}"
        )

    def text(self) -> str:
        if self.hosted_shared and any(function.options for function in self.module.functions[1:]):
            problem = (
                f"a kernel and those it launches can have {MAX_STATIC_SHARED} bytes of px.shared "
                "in all"
            )
            raise CompileError(problem, "use px.dynamic_shared")
        parts = [*map(self._define, self.module.functions), *self.globals.values()]
        flags = []
        if self.module.options.fastmath:
            flags.append('!{i32 4, !"nvvm-reflect-ftz", i32 1}')
        if self._lines:
            parts.append(self._lines.text())
            flags.append(MODULE_FLAG)
        if flags:
            numbered = {f"!{i}": flag for i, flag in enumerate(flags, 1)}
            parts += [f"{name} = {flag}" for name, flag in numbered.items()]
            parts.append(f"!llvm.module.flags = !{{{', '.join(numbered)}}}")
        return "\n".join(parts) + "\n"
