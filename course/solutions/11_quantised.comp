#version 460
// X times the transpose of q4_0 weights. A block is 32 weights: four words of codes, and one f16 scale.
// The eight nibbles of a word hold its terms 0, 2, 4, 6, 1, 3, 5, 7, from the lowest bits up.
/* toml
op = "linear"
types = ["q4_0"]
tile = [1, 64]
only = { activations = "f32", narrow = false }
*/
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer BufferX { float X[]; };
layout(binding = 1) readonly buffer Words { uint W[]; };
layout(binding = 2) writeonly buffer BufferY { float Y[]; };
layout(push_constant) uniform Problem {
    uvec3 firstGroup;
    uint M, N, K, ldx, ldy, ldGate; // M tokens of K terms, N rows of weights, and the elements between tokens
    uint highAt, partsAt, scalesAt; // the words of W at which its planes start, after that of the codes
};

float weight(uint row, uint k) {
    uint block = row * (K / 32) + k / 32, word = W[4 * block + k % 32 / 8];
    float scale = unpackHalf2x16(W[scalesAt + block / 2])[block % 2];
    uint nibble = k % 2 * 4 + k % 8 / 2, code = word >> 4 * nibble & 15;
    return scale * (float(code) - 8);
}

void main() {
    uvec3 group = firstGroup + gl_WorkGroupID;
    uint token = group.y, row = group.x * 64 + gl_LocalInvocationID.x;
    if (row >= N) return;
    float sum = 0;
    for (uint k = 0; k < K; k++) sum += X[token * ldx + k] * weight(row, k);
    Y[token * ldy + row] = sum;
}
