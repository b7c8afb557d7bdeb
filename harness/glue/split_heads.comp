#version 460
// From [token][Q, K or V][head][D] to three buffers of [head][token][D].
#extension GL_EXT_bfloat16 : enable
#extension GL_EXT_shader_explicit_arithmetic_types : require

#ifndef SOURCE // the harness defines both: quads of the types that the steps before and after use
#define SOURCE vec4
#define TARGET vec4
#endif

layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer Source { SOURCE source[]; };
layout(binding = 1) writeonly buffer BufferQ { TARGET Q[]; };
layout(binding = 2) writeonly buffer BufferK { TARGET K[]; };
layout(binding = 3) writeonly buffer BufferV { TARGET V[]; };
layout(push_constant) uniform Step {
    uvec3 firstGroup;
    uint quads; // in a row of all heads
    uint headQuads, tokens;
};

void main() {
    uint q = (firstGroup.x + gl_WorkGroupID.x) * 128 + gl_LocalInvocationIndex, token = firstGroup.y + gl_WorkGroupID.y;
    if (q >= quads) return;
    uint from = token * 3 * quads + q, to = (q / headQuads * tokens + token) * headQuads + q % headQuads;
    Q[to] = TARGET(vec4(source[from]));
    K[to] = TARGET(vec4(source[from + quads]));
    V[to] = TARGET(vec4(source[from + 2 * quads]));
}
