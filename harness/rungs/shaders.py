"""GLSL, or someone's SPIR-V, to checked SPIR-V."""

import codecs
import contextlib
import functools
import re
import struct
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.arrays.precision import GLSL, Precision
from harness.errors import BadInput, Unavailable
from harness.rungs import includes
from harness.rungs.expressions import Names, Scope
from harness.rungs.header import BLOCK, EMBEDDED, define_text
from harness.rungs.rung import SPIRV, Rung
from harness.rungs.spirv import Module
from harness.system.build import cached_product, run_tool
from harness.system.toolchain import shader_tool

TARGET = "vulkan1.3"
OPEN_WORKGROUP = "\nlayout(local_size_x_id = 253, local_size_y_id = 254, local_size_z_id = 255) in;\n"

MAGIC, HEADER_WORDS, ENTRY_POINT, COMPUTE = b"\x03\x02\x23\x07", 5, 15, 5  # from the SPIR-V specification
CAPABILITY, EXECUTION_MODE, INFINITY_CAPABILITY, INFINITY_MODE = 17, 16, 4466, 4461
SPIRV_1_4, SPIRV_1_6 = 0x10400, 0x10600
STAGES = ("vertex", "tessellation control", "tessellation evaluation", "geometry", "fragment", "compute", "kernel")

Defines = tuple[str, ...]  # each is NAME or NAME=VALUE


def defines_for(rung: Rung, precision: Precision, macros: Sequence[str] = (), names: Names | None = None) -> Defines:
    """The harness's own, unless they could only clash with a foreign shader's names, and then the header's."""
    header, scope = rung.header, Scope(rung.path, names or {})
    ours = (f"INPUT={GLSL[precision.a]}", f"SUM={GLSL[precision.sum]}", f"DTYPE_{precision.name}", *macros)
    if header.source and len(header.types) == 1 and not BLOCK.search(rung.source):
        ours = ()
    theirs = {
        name: EMBEDDED.sub(lambda found: str(scope.number(found[1])), define_text(value))
        for name, value in header.defines.items()
    }
    theirs |= {name: str(scope(name)) for name in header.whole_defines if name in (names or {})}
    kept = (each for each in ours if each.partition("=")[0] not in theirs)
    return (*kept, *(f"{name}={text}" for name, text in theirs.items()))


def _with_one_main(code: bytes, origin: Path) -> bytes:
    """With its entry point named "main", which WGSL's, say, need not be."""
    if not code.startswith(MAGIC) or len(code) % 4:
        raise BadInput(f"{origin}: not SPIR-V, or cut short")
    words, at, entries = struct.unpack(f"<{len(code) // 4}I", code), HEADER_WORDS, []
    while at < len(words):
        length = words[at] >> 16
        if not 0 < length <= len(words) - at:
            raise BadInput(f"{origin}: invalid SPIR-V: it is damaged or cut short at word {at}")
        if words[at] & 0xFFFF == ENTRY_POINT and length > 3:
            entries.append((at, length))
        at += length
    if len(entries) != 1:
        raise BadInput(f"{origin}: has {len(entries)} entry points; compile it with just one")
    ((at, length),) = entries
    if (stage := words[at + 1]) != COMPUTE:
        kind = STAGES[stage] if stage < len(STAGES) else "mesh or ray"
        raise BadInput(f"{origin}: is a {kind} shader; only compute shaders can be run")
    name_words = code[4 * (at + 3) :].find(0) // 4 + 1
    head = struct.pack("<3I8s", (length - name_words + 2) << 16 | ENTRY_POINT, *words[at + 1 : at + 3], b"main")
    return code[: 4 * at] + head + code[4 * (at + 3 + name_words) :]


@functools.lru_cache(maxsize=32)
def keeping_infinities(code: bytes) -> bytes:
    """Without this execution mode, a driver may assume that no f32 is infinite. GLSL has no word for it."""
    words, at = struct.unpack(f"<{len(code) // 4}I", code), HEADER_WORDS
    while words[at] & 0xFFFF != ENTRY_POINT:
        at += words[at] >> 16
    capability = struct.pack("<2I", 2 << 16 | CAPABILITY, INFINITY_CAPABILITY)
    if words[1] < SPIRV_1_4 or capability in code[: 4 * at]:
        return code
    mode = struct.pack("<4I", 4 << 16 | EXECUTION_MODE, words[at + 2], INFINITY_MODE, 32)
    start, end = 4 * HEADER_WORDS, 4 * (at + (words[at] >> 16))
    return code[:start] + capability + code[start:end] + mode + code[end:]


def _from_spirv(rung: Rung) -> tuple[object, Callable[[Path], object]]:
    if rung.header.defines or rung.header.include:
        raise BadInput(f"{rung.path}: defines and include are for GLSL; {rung.source_path.name} is compiled already")
    return rung.spirv, lambda code: code.write_bytes(_with_one_main(rung.spirv, rung.source_path))


def _from_glsl(rung: Rung, defines: Defines, more_flags: Sequence[str]) -> tuple[object, Callable[[Path], object]]:
    """What decides the result, and how to write it to a file."""
    origin, source, glslc = rung.source_path, rung.source, shader_tool("glslc")
    texts = (source, *rung.included.values())
    if rung.header.workgroup and not any("local_size" in includes.without_comments(text) for text in texts):
        source += OPEN_WORKGROUP  # some engines add the size themselves
    flags = [f"--target-env={TARGET}", "-fshader-stage=compute", *(f"-D{each}" for each in defines)]
    flags += [*(f"-I{folder}" for folder in rung.search_path), *more_flags]

    def write(code: Path) -> None:
        for file in rung.included:
            if file.read_bytes().startswith(codecs.BOM_UTF8):
                raise BadInput(
                    f"{file}: glslc cannot include a file that starts with a byte-order mark; save it without"
                )
        includes.require_no_cycle(origin, {**rung.included, origin.resolve(): source}, rung.search_path)
        try:
            run_tool([glslc, *flags, "-o", code.absolute(), "-"], origin, source, origin.parent)
        except BadInput as error:
            if missing := re.search(r"(.*?): '#include' : Cannot find.*name: (.*)", str(error)):
                raise BadInput(f"{missing[1]}: cannot find {missing[2]}; name its folder under `include`") from None
            if "extension not supported" in str(error):
                kind = Unavailable if rung.is_shipped else BadInput
                raise kind(f"{error}; the name is wrong, or glslc is too old for it") from None
            raise

    return (source, list(rung.included.items()), flags, glslc, glslc.stat().st_mtime_ns), write


def _compiled(rung: Rung, defines: Defines, flags: Sequence[str]) -> Path:
    is_ready = rung.source_path.suffix.lower() == SPIRV
    key, write = _from_spirv(rung) if is_ready else _from_glsl(rung, defines, flags)
    layouts = ["--scalar-block-layout", "--workgroup-scalar-block-layout"] if rung.header.is_foreign else []

    def make(folder: Path) -> None:
        write(code := folder / "shader.spv")
        run_tool([shader_tool("spirv-val"), "--target-env", TARGET, *layouts, code], rung.source_path)
        run_tool([shader_tool("spirv-dis"), "--raw-id", code, "-o", folder / "shader.txt"], rung.source_path)

    return cached_product("spirv", (key, layouts), make)


@functools.lru_cache(maxsize=128)
def _module(folder: Path, is_foreign: bool) -> Module:
    return Module((folder / "shader.spv").read_bytes(), (folder / "shader.txt").read_text(errors="replace"), is_foreign)


@functools.lru_cache(maxsize=256)
def compile_shader(rung: Rung, defines: Defines, *flags: str) -> Module:
    folder = _compiled(rung, defines, flags)
    try:
        return _module(folder, rung.header.is_foreign)
    except BadInput as error:
        raise BadInput(f"{rung.source_path}: {error}") from None


def with_steady_subgroups(rung: Rung, defines: Defines) -> Module:
    """From SPIR-V 1.6 on, a subgroup's size may vary unless it is pinned. So this keeps to 1.5."""
    with contextlib.suppress(BadInput):
        module = compile_shader(rung, defines, "--target-spv=spv1.5")
        if struct.unpack_from("<2I", module.code)[1] < SPIRV_1_6:
            return module
    raise Unavailable("needs SPIR-V 1.6, under which this device varies its subgroup size, and cannot pin it")


def disassembly_with_lines(rung: Rung, defines: Defines) -> str:
    return (_compiled(rung, defines, ["-g"]) / "shader.txt").read_text(errors="replace")
