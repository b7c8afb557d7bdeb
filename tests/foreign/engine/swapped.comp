#version 450
// Macros choose its types, a header holds its loads, and it writes the transpose of weights times activations.
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(local_size_x = TILE, local_size_y = TILE) in;
layout(binding = 0) readonly buffer Weights { WEIGHT weights[]; };
layout(binding = 1) readonly buffer Activations { ACTIVATION activations[]; };
layout(binding = 2) writeonly buffer Results { float results[]; };
layout(push_constant) uniform Sizes { uint rows, tokens, terms; uvec3 pitches, steps; } p;
shared float staged[TILE][TILE];
#include "loads.glsl"

void main() {
    uint row = gl_GlobalInvocationID.x, token = gl_GlobalInvocationID.y, item = gl_WorkGroupID.z;
    float sum = 0;
    for (uint k0 = 0; k0 < p.terms; k0 += TILE) {
        stage(item, token, k0 + gl_LocalInvocationID.x);
        for (uint k = k0; k < min(k0 + TILE, p.terms) && row < p.rows; k++)
            sum += staged[gl_LocalInvocationID.y][k - k0] * float(weights[item * p.steps.x + row * p.pitches.x + k]);
        barrier();
    }
    if (row < p.rows && token < p.tokens) results[item * p.steps.z + token * p.pitches.z + row] = sum;
}
