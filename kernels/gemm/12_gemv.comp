#version 460
// When M or N is tiny, a square tile is mostly padding, and the only cost that matters is reading the wide
// operand once. So nothing is staged: a workgroup takes a few lines of that operand, its threads share K
// between them with 16-byte loads, and their sums are added at the end. Past 8 columns it reads it again.
/* toml
summary = "For M or N up to 8: threads share K, and the wide operand is read once"
types = ["f32", "f16", "bf16"]
workgroup = ["THREADS"]
tile = ["THIN if THIN_M else WIDE", "WIDE if THIN_M else THIN"]
constraints = ["0 < LINES <= 16", "LINES % CHUNK == 0 or WIDE_ALONG_K", "SUBGROUP_SIZE % LANES == 0"]
fallbacks = [{ SUBGROUPS = 1 }]
auto = "min(M, N) <= 8"

[constants]
CHUNK = "16 // INPUT_BYTES"
THIN_M = "M < N"
THIN = "max(1, min(M, N, 8))"

[tune]
SUBGROUPS = [1, 2, 4, 8, 16]
ROWS = [1, 2, 4, 6, 8]
TEAMS = [1, 2, 4, 8]
*/
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_shuffle : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SUBGROUP_SIZE = 32; // from the device
layout(constant_id = 2) const bool TRANS_A = false;
layout(constant_id = 3) const bool TRANS_B = false;
layout(constant_id = 4) const uint SUBGROUPS = 4; // in a team, which shares K
layout(constant_id = 5) const uint ROWS = 4;   // lines for each thread, when a line runs along memory
layout(constant_id = 6) const uint SPAN = 4;   // threads side by side, when it runs across
layout(constant_id = 7) const uint TEAMS = 1;  // in a workgroup: they take different lines, and share the thin operand in cache
layout(constant_id = 8) const bool THIN_M = false; // A is the thin operand, and B the wide one
layout(constant_id = 9) const uint THIN = 8;       // lines of the thin operand for each workgroup
layout(constant_id = 10) const uint CHUNK = 4;     // elements in a uvec4

// A line is a row of op(A) or a column of op(B): K elements.
const bool WIDE_ALONG_K = THIN_M ? TRANS_B : !TRANS_A, THIN_ALONG_K = THIN_M ? !TRANS_A : TRANS_B;
const uint LINES = WIDE_ALONG_K ? ROWS : CHUNK, LANES = WIDE_ALONG_K ? 1 : SPAN, WIDE = TEAMS * LANES * LINES;
const uint THREADS = TEAMS * SUBGROUPS * SUBGROUP_SIZE, SLICES = SUBGROUPS * SUBGROUP_SIZE / LANES;

layout(binding = 0) readonly buffer BufferA { uvec4 A[]; };
layout(binding = 1) readonly buffer BufferB { uvec4 B[]; };
layout(binding = 2) buffer BufferC { float C[]; };
layout(push_constant) uniform Problem {
    uvec3 firstGroup;               // where this dispatch starts, when a large grid is split
    uint M, N, K;                   // C is M x N, and each cell sums K terms
    uint lda, ldb, ldc;             // elements from one stored row to the next
    uint strideA, strideB, strideC; // elements from one matrix of a batch to the next
    float alpha, beta;
};

shared float partial[SUBGROUPS][WIDE * THIN];

float element(uvec4 chunk, uint e) {
#if defined(DTYPE_f16)
    return unpackHalf2x16(chunk[e / 2])[e % 2];
#elif defined(DTYPE_bf16)
    return uintBitsToFloat(e % 2 == 0 ? chunk[e / 2] << 16 : chunk[e / 2] & 0xffff0000u);
#else
    return uintBitsToFloat(chunk[e]);
#endif
}

// The chunk that starts at term k of a line, and zeros past the last term. A line past the edge reads the
// last one again: its sums are never stored, and that is cheaper than a test.
uvec4 load(bool fromA, uint batch, uint line, uint k, bool checked) {
    if (checked && k >= K) return uvec4(0);
    uint pitch = (fromA ? lda : ldb) / CHUNK, first = batch * ((fromA ? strideA : strideB) / CHUNK);
    line = min(line, (fromA ? M : N) - 1);
    uint at = first + ((fromA ? !TRANS_A : TRANS_B) ? line * pitch + k / CHUNK : k * pitch + line / CHUNK);
    return fromA ? A[at] : B[at];
}

// A block is some lines by CHUNK terms. These give its i-th chunk's corner, and the chunk and place of a value.
uvec2 corner(uint i, bool alongK) { return alongK ? uvec2(i, 0) : uvec2(i / CHUNK * CHUNK, i % CHUNK); }
uvec2 place(uint line, uint k, bool alongK) {
    return alongK ? uvec2(line, k) : uvec2(line / CHUNK * CHUNK + k, line % CHUNK);
}
const uint THIN_CHUNKS = THIN_ALONG_K ? THIN : (THIN + CHUNK - 1) / CHUNK * CHUNK;

void storeC(uint batch, uint row, uint col, float sum) {
    if (row >= M || col >= N) return;
    uint cell = batch * strideC + row * ldc + col;
    if (beta == 0) C[cell] = alpha * sum; // C may hold NaN, and 0 * NaN is NaN
    else C[cell] = alpha * sum + beta * C[cell];
}

// The wide operand comes from far away, so each block of it is requested one turn ahead.
uvec4 next[LINES];

void fetchWide(uint batch, uint line, uint k) {
    [[unroll]] for (uint i = 0; i < LINES; i++) {
        uvec2 at = corner(i, WIDE_ALONG_K);
        next[i] = load(!THIN_M, batch, line + at.x, k + at.y, true);
    }
}

void main() {
    uvec3 group = firstGroup + gl_WorkGroupID;
    uint wide0 = (THIN_M ? group.x : group.y) * WIDE, thin0 = (THIN_M ? group.y : group.x) * THIN;
    uint member = gl_SubgroupID % SUBGROUPS; // of its team
    uint line = (gl_SubgroupID / SUBGROUPS * LANES + gl_SubgroupInvocationID % LANES) * LINES;
    uint first = (member * SUBGROUP_SIZE + gl_SubgroupInvocationID) / LANES * CHUNK;

    float sums[LINES][THIN];
    [[unroll]] for (uint i = 0; i < LINES; i++)
        [[unroll]] for (uint j = 0; j < THIN; j++) sums[i][j] = 0;

    fetchWide(group.z, wide0 + line, first);
    for (uint k0 = first; k0 < K; k0 += SLICES * CHUNK) {
        uvec4 wide[LINES], thin[THIN_CHUNKS];
        [[unroll]] for (uint j = 0; j < THIN_CHUNKS; j++) {
            uvec2 at = corner(j, THIN_ALONG_K);
            thin[j] = load(THIN_M, group.z, thin0 + at.x, k0 + at.y, at.y > 0);
        }
        [[unroll]] for (uint i = 0; i < LINES; i++) wide[i] = next[i];
        fetchWide(group.z, wide0 + line, k0 + SLICES * CHUNK);

        [[unroll]] for (uint k = 0; k < CHUNK; k++)
            [[unroll]] for (uint i = 0; i < LINES; i++)
                [[unroll]] for (uint j = 0; j < THIN; j++) {
                    uvec2 w = place(i, k, WIDE_ALONG_K), t = place(j, k, THIN_ALONG_K);
                    sums[i][j] += element(wide[w.x], w.y) * element(thin[t.x], t.y);
                }
    }

    // Add across the subgroup by shuffles, then across the team through shared memory.
    [[unroll]] for (uint i = 0; i < LINES; i++)
        [[unroll]] for (uint j = 0; j < THIN; j++) {
            float sum = sums[i][j];
            [[unroll]] for (uint apart = SUBGROUP_SIZE / 2; apart >= LANES; apart /= 2)
                sum += subgroupShuffleXor(sum, apart);
            if (gl_SubgroupInvocationID < LANES) partial[member][(line + i) * THIN + j] = sum;
        }
    barrier();
    for (uint cell = gl_LocalInvocationIndex; cell < WIDE * THIN; cell += THREADS) {
        float sum = 0;
        [[unroll]] for (uint s = 0; s < SUBGROUPS; s++) sum += partial[s][cell];
        uint w = wide0 + cell / THIN, t = thin0 + cell % THIN;
        storeC(group.z, THIN_M ? t : w, THIN_M ? w : t, sum);
    }
}
