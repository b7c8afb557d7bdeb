#version 460
// For a gemm rung that cannot fuse them: the bias, GELU, and rounding to the next product's input type.
#extension GL_EXT_bfloat16 : enable
#extension GL_EXT_shader_explicit_arithmetic_types : require

#ifndef SOURCE // the harness defines both: quads of the types that the steps before and after use
#define SOURCE vec4
#define TARGET vec4
#endif

layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer Source { SOURCE source[]; };
layout(binding = 1) writeonly buffer Target { TARGET target[]; };
layout(binding = 2) readonly buffer Bias { vec4 bias[]; };
layout(push_constant) uniform Step {
    uvec3 firstGroup;
    uint quads; // in a row
};

void main() {
    uint q = (firstGroup.x + gl_WorkGroupID.x) * 128 + gl_LocalInvocationIndex, token = firstGroup.y + gl_WorkGroupID.y;
    if (q >= quads) return;
    vec4 cells = vec4(source[token * quads + q]) + bias[q];
    vec4 twice = 1.5957691216 * (cells + 0.044715 * cells * cells * cells); // the tanh form, written with exp
    target[token * quads + q] = TARGET(cells / (1 + exp(min(-twice, 80))));
}
