#version 460
// Layer norm, with a workgroup for each token. The first one also starts the residual stream, as a copy of
// the input, so that a replay begins from the same state.
#extension GL_EXT_bfloat16 : enable
#extension GL_EXT_shader_explicit_arithmetic_types : require

#ifndef SOURCE // the harness defines both: quads of the types that the steps before and after use
#define SOURCE vec4
#define TARGET vec4
#endif

layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer Source { SOURCE source[]; };
layout(binding = 1) writeonly buffer Target { TARGET target[]; };
layout(binding = 2) readonly buffer Norm { vec4 norm[]; }; // gains, then shifts
layout(binding = 3) writeonly buffer Copy { vec4 copy[]; };
layout(push_constant) uniform Step {
    uvec3 firstGroup;
    uint quads; // in a row
    bool copies;
    float epsilon;
};

shared float parts[128];

// The mean over the row, from each thread's sums.
float mean(vec4 sums) {
    uint own = gl_LocalInvocationIndex;
    parts[own] = dot(sums, vec4(1));
    barrier();
    for (uint apart = 64; apart > 0; apart /= 2) {
        if (own < apart) parts[own] += parts[own + apart];
        barrier();
    }
    float total = parts[0];
    barrier();
    return total / (4 * quads);
}

void main() {
    uint row = (firstGroup.x + gl_WorkGroupID.x) * quads;
    vec4 sums = vec4(0), squares = vec4(0);
    for (uint q = gl_LocalInvocationIndex; q < quads; q += 128) sums += vec4(source[row + q]);
    float centre = mean(sums);
    for (uint q = gl_LocalInvocationIndex; q < quads; q += 128) {
        vec4 off = vec4(source[row + q]) - centre;
        squares += off * off;
    }
    float factor = inversesqrt(mean(squares) + epsilon);
    for (uint q = gl_LocalInvocationIndex; q < quads; q += 128) {
        vec4 cells = vec4(source[row + q]);
        target[row + q] = TARGET((cells - centre) * factor * norm[q] + norm[quads + q]);
        if (copies) copy[row + q] = cells;
    }
}
