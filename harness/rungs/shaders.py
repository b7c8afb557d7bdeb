"""GLSL to checked SPIR-V."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from harness.arrays.precision import GLSL, Precision
from harness.errors import BadInput, Unavailable
from harness.rungs.rung import Rung
from harness.rungs.spirv import Module
from harness.system.build import cached_product, run_tool
from harness.system.toolchain import shader_tool

TARGET = "vulkan1.3"


def _defines(precision: Precision, macros: Sequence[str]) -> tuple[str, ...]:
    types = (f"INPUT={GLSL[precision.a]}", f"SUM={GLSL[precision.sum]}", f"DTYPE_{precision.name}")
    return tuple(f"-D{each}" for each in (*types, *macros))


def compile_shader(rung: Rung, precision: Precision, macros: Sequence[str] = ()) -> Module:
    """Each of `macros` is NAME or NAME=VALUE."""
    return compile_source(rung.source, _defines(precision, macros), str(rung.path))


def disassembly_with_lines(rung: Rung, precision: Precision, macros: Sequence[str] = ()) -> str:
    folder = _compiled(rung.source, ("-g", *_defines(precision, macros)), str(rung.path))
    return (folder / "shader.txt").read_text(errors="replace")


def _compiled(source: str, options: tuple[str, ...], origin: str) -> Path:
    if include := re.search(r"^[ \t]*#[ \t]*include", source, re.MULTILINE):
        line = source.count("\n", 0, include.start()) + 1
        raise BadInput(f"{origin}:{line}: a rung is one standalone file, with no #include")
    glslc = shader_tool("glslc")
    flags = [f"--target-env={TARGET}", "-fshader-stage=compute", *options]

    def make(folder: Path) -> None:
        code = folder / "shader.spv"
        try:
            run_tool([glslc, *flags, "-o", code, "-"], origin, source)
        except BadInput as error:
            if "extension not supported" in str(error):
                raise Unavailable(f"glslc is too old for it, or the name is wrong: {error}") from None
            raise
        run_tool([shader_tool("spirv-val"), "--target-env", TARGET, code], origin)
        run_tool([shader_tool("spirv-dis"), "--raw-id", code, "-o", folder / "shader.txt"], origin)

    return cached_product("spirv", (source, flags, glslc, glslc.stat().st_mtime_ns), make)


@functools.lru_cache(maxsize=128)
def compile_source(source: str, defines: tuple[str, ...], origin: str) -> Module:
    folder = _compiled(source, defines, origin)
    try:
        return Module((folder / "shader.spv").read_bytes(), (folder / "shader.txt").read_text())
    except BadInput as error:
        raise BadInput(f"{origin}: {error}") from None
