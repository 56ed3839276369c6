"""Reads and writes of textures and surfaces."""

from __future__ import annotations

from pyptx.translate import operands, values
from pyptx.translate.ctype import INT, VOID
from pyptx.translate.scope import Scope
from pyptx.translate.syntax import Node, Refusal
from pyptx.translate.values import Value, exact, held_as, literal, sized

_CLAMP = 1  # cudaBoundaryModeClamp


def call(s: Scope, node: Node, name: str, args: list[Node]) -> Value:
    is_write = name.endswith("write")
    type = args[0].type if is_write else node.type
    written = operands.value(s, args.pop(0), type) if is_write else None
    channels = [x.type for x in s.program.fields(type, node)] if type.kind == "struct" else [type]
    item = channels[0]
    if set(channels) != {item} or not item.is_number or item.bits > INT.bits or len(channels) == 3:
        raise Refusal(node, "a texel must have 1, 2 or 4 numbers of up to 32 bits")
    texture = operands.value(s, args.pop(0)).text
    if name.startswith("surf") and args.pop().constant == _CLAMP:
        raise Refusal(node, "`cudaBoundaryModeClamp` is not supported")
    coordinates = [exact(operands.value(s, x, x.type)) for x in args]
    dtype = values.type_name(item)
    shape = (1,) * len(coordinates) + (len(channels),) * (len(channels) > 1)
    example = f'px.Texture(np.zeros({shape}, {dtype}), channels={len(channels)}, device="cpu")'
    s.program.textures[texture] = s.program.textures[""] = example
    if name.startswith("surf"):  # along x, they count in bytes
        coordinates[0] = values.arithmetic(
            "/", coordinates[0], literal(type.size, coordinates[0].type)
        )
    s.has_effects |= name.startswith("surf")
    index = ", ".join(x.text for x in reversed(coordinates))
    if written:
        texel = held_as(written, type).text
        texel = f"tuple({texel})" if channels[1:] else texel
        s.emit(f"c_surface({texture}, {dtype})[{index}] = {texel}")
        return sized("None", VOID)
    if name.startswith("surf"):
        texel = f"c_surface({texture}, {dtype})[{index}]"
    elif name == "tex1Dfetch":
        texel = f"{texture}[{index}]"
    else:
        texel = f"{texture}.sample({', '.join(x.text for x in coordinates)})"
    found = f"c_texel({texel}, {dtype})"
    text = f"{s.program.type_name(type, node)}(*{found})" if channels[1:] else found
    return sized(
        text, type, has_effects=name.startswith("surf") or any(x.has_effects for x in coordinates)
    )
