#version 460
// With one query, the flash rungs multiply tiles that are mostly padding, on too few workgroups to fill the GPU. All
// that matters then is to read the KV cache once, at full speed. So the keys are cut into *slices* that run side by
// side, each with a softmax of its own, and no key goes through shared memory. Query heads that share a key head are
// handled together. The cost is merging: the subgroups of a workgroup merge their results in shared memory, and a
// second pass merges the slices.
/* toml
op = "attention"
summary = "For a few queries and a long cache: slices of the keys run side by side"
parent = "attention/flash"
types = ["f32", "f16", "bf16"]
workgroup = ["SUBGROUP_SIZE if PASS else THREADS"]
passes = "min(SLICES, 2)"
# The first pass has a workgroup for each slice and every ROWS queries. The second has a thread for each cell of O.
grid = ["ceil_div(D, SUBGROUP_SIZE) if PASS else SLICES", "GROUP * M if PASS else ceil_div(GROUP * M, ROWS)",
        "HEADS // GROUP"]
# For each row of O and each slice: D sums, the peak and the total, as floats.
scratch = "4 * HEADS * M * SLICES * (D + 2) if SLICES > 1 else 0"
constraints = ["0 < TN <= 16", "0 < ROWS <= 16", "MOST_SUBGROUPS <= 32"]
fallbacks = [{ MOST_SUBGROUPS = 4 }, { MOST_SUBGROUPS = 1 }]
leaner = [{ TN = 4, MOST_ROWS = 2, MOST_SUBGROUPS = 4 }, { TN = 2, MOST_ROWS = 2, MOST_SUBGROUPS = 4 },
          { TN = 1, MOST_ROWS = 1, MOST_SUBGROUPS = 4 }]
depth = "N // (SLICES * SUBGROUPS)"
auto = "M * GROUP <= 16"
priority = 30
variants = [{}]
# These macros give the GLSL the device's number of cores, and the two options that each add a binding.
defines = { CORES = "${CORES}", LENGTHS = "${LENGTHS}", ROPE = "${ROPE}" }

[constants]
CHUNK = "16 // INPUT_BYTES" # elements in 16 bytes
STORED = "ceil_div(D, CHUNK)"
# A lane for each chunk of a row, rounded up to a power of two from 4 to 32.
LANES = "min(SUBGROUP_SIZE, 4 if STORED <= 4 else 8 if STORED <= 8 else 16 if STORED <= 16 else 32)"
SHORT = "HEADS * M * N <= 512 * min(CORES, 128)" # at most 512 scores for each core, counting at most 128 cores
ROWS = "1 if SHORT else max(1, min(GROUP * M, MOST_ROWS))"
# A *part* is the keys that one subgroup reads. There are enough parts to make about GROUPS subgroups, but each has at
# least 64 keys, or 16 if the problem is short.
PARTS = "max(1, min(GROUPS // max(HEADS // GROUP * ceil_div(GROUP * M, ROWS), 1), N // (16 if SHORT else 64)))"
# A workgroup takes as many parts as its registers allow: at most 4, unless each holds few keys and rows at once.
SUBGROUPS = "max(1, min(PARTS, MOST_SUBGROUPS, 32 if ROWS * TN <= 8 else 4))"
# There is a slice for each whole workgroup of parts. But if a head's keys fit into 288 KiB, which is 18432 chunks, one
# large workgroup reads them all, which is quicker than a second pass.
SLICES = "1 if SHORT and SUBGROUPS >= 16 and N * STORED <= 18432 else min(PARTS // SUBGROUPS, 256)"

[cost]
# Its arithmetic grows with the rows and with their length. Past the first bound the matrix units are faster, but a
# SHORT problem may have up to 8 rows.
when = "M * GROUP * max(D, 64) <= 384 or M * GROUP <= 8 and HEADS * M * N <= 512 * min(CORES, 128)"
workgroups = "SLICES * ceil_div(GROUP * M, ROWS) * (HEADS // GROUP)"
# An iteration here is one block of keys for one row, in each of four subgroups, which is the usual workgroup.
# A larger workgroup reads more in each iteration, and takes that much longer.
iterations = "ROWS * CHUNKS * ceil_div(N, SLICES * SUBGROUPS * BN) * ceil_div(SUBGROUPS, 4)"
slice_bytes = "4 * HEADS * M * SLICES * D if SLICES > 1 else 0"

[tune]
GROUPS = ["8 * CORES", "12 * CORES", "16 * CORES", "24 * CORES", "32 * CORES", "64 * CORES"]
MOST_SUBGROUPS = [4, 8, 16, 24, 32]
MOST_ROWS = [2, 4, 8]
TN = [1, 2, 4, 8]
*/
#extension GL_EXT_bfloat16 : enable
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_shader_subgroup_shuffle : require

#ifndef INPUT // the harness defines these for --dtype
#define INPUT float
#define DTYPE_f32
#endif

#ifndef CORES // the header defines these; the values here only let the file compile alone
#define CORES 16
#define ROPE 0
#endif

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SUBGROUP_SIZE = 32; // from the device
const uint BOOLEAN = 1, ADDED = 2;
layout(constant_id = 2) const bool CAUSAL = false;
layout(constant_id = 3) const uint MASK = 0;
layout(constant_id = 4) const uint GROUPS = 12 * CORES; // keys are cut until there are about this many subgroups
layout(constant_id = 5) const uint MOST_ROWS = 4; // queries, of one head or of several, for each workgroup
layout(constant_id = 6) const uint TN = 8;        // keys that a team loads at once
layout(constant_id = 7) const uint CHUNK = 4;     // elements in a uvec4
layout(constant_id = 8) const uint STORED = 32;   // chunks in a row
layout(constant_id = 9) const uint LANES = 32;    // lanes in a *team*, which loads one row together
layout(constant_id = 10) const uint ROWS = 4;
layout(constant_id = 11) const uint SLICES = 1;
layout(constant_id = 12) const uint PASS = 0;
layout(constant_id = 13) const uint MOST_SUBGROUPS = 24; // the most subgroups in a workgroup
layout(constant_id = 14) const uint PARTS = 4;           // parts that the keys are cut into, one for each subgroup
layout(constant_id = 15) const uint SUBGROUPS = 4;
layout(constant_id = 16) const bool SHORT = false; // there is so little work that only latency matters
const uint THREADS = SUBGROUPS * SUBGROUP_SIZE;
const uint TEAMS = SUBGROUP_SIZE / LANES, BN = TEAMS * TN;              // a subgroup takes BN keys in an iteration
const uint CHUNKS = (STORED + LANES - 1) / LANES, OWN = CHUNKS * CHUNK; // a lane holds OWN elements of each row
const uint MERGED = SLICES < SUBGROUP_SIZE ? SLICES : SUBGROUP_SIZE; // slices that the second pass loads at once

layout(binding = 1) readonly buffer BufferK { uvec4 K[]; };
layout(binding = 2) readonly buffer BufferV { uvec4 V[]; };
layout(binding = 3) writeonly buffer BufferO { INPUT O[]; };
layout(binding = 4) readonly buffer BufferMask { uint mask[]; }; // a word is four one-byte booleans, or a float
layout(binding = 5) buffer Scratch { float slices[]; };            // [row of O][slice][D sums, peak, total]
layout(push_constant) uniform Problem {
    uvec3 firstGroup;                  // where this dispatch starts, when a large grid is split
    uint M, N, D;                      // each head has M queries and N keys, of D numbers
    uint ld;                           // elements from one row of Q, K, V or O to the next: STORED chunks
    uint heads, sharing;               // query heads in a batch item, and query heads for each key head
    uint maskBatch, maskHead, maskRow; // the mask's strides, in elements; 0 along a broadcast axis
    float scale;
};

// With lengths, a sequence has only its first `keyCount` keys. The rest of its N rows may hold anything, even NaN.
#if LENGTHS
layout(binding = 6) readonly buffer BufferLengths { int lengths[]; };
uint keyCount;
#else
#define keyCount N
#endif

// With ROPE, the last of those keys belongs to a new token, and is not in the cache yet.
#if ROPE
#include "new_token.glsl"
uvec4 chunkOfQ(uint row, uint column) { return newQuery(row, column); }
uint cachedKeys() { return max(keyCount, 1) - 1; }
#else
layout(binding = 0) readonly buffer BufferQ { uvec4 Q[]; };
uvec4 chunkOfQ(uint row, uint column) { return Q[row * STORED + column]; }
uint cachedKeys() { return keyCount; }
#endif

// HIDDEN is minus infinity, the score of a key that is masked out. A running maximum starts at the lowest finite float
// instead, so that a score minus the maximum is never infinity minus infinity.
const float LOWEST = -3.4028234e38;
#define HIDDEN uintBitsToFloat(0xff800000u)

// Returns how many keys a query may see. CAUSAL aligns the last query with the last key. The max keeps the unsigned
// difference from going below zero.
uint keysSeen(uint query) { return CAUSAL ? min(max(query + 1 + keyCount, M) - M, keyCount) : keyCount; }

// Returns a score after its mask is applied. The query and the key may be past the edges. `head` counts through the
// whole batch.
float masked(float score, uint head, uint query, uint key) {
    if (MASK != 0) {
        uint at = head / heads * maskBatch + head % heads * maskHead + min(query, M - 1) * maskRow + min(key, N - 1);
        if (MASK == ADDED) score += uintBitsToFloat(mask[at]);
        if (MASK == BOOLEAN && ((mask[at / 4] >> (at % 4 * 8)) & 255) == 0) score = HIDDEN;
    }
    return key < keysSeen(query) ? score : HIDDEN;
}

// Returns element e of a 16-byte chunk as a float.
float element(uvec4 chunk, uint e) {
#if defined(DTYPE_f16)
    return unpackHalf2x16(chunk[e / 2])[e % 2];
#elif defined(DTYPE_bf16)
    // A bf16 is the upper half of the f32 with the same value.
    return uintBitsToFloat(e % 2 == 0 ? (chunk[e / 2] << 16) : (chunk[e / 2] & 0xffff0000u));
#elif defined(DTYPE_f32)
    return uintBitsToFloat(chunk[e]);
#else
#error "unknown type"
#endif
}

// Returns the largest, or else the sum, of `value` over a group of lanes. It combines lanes by XOR shuffles at the
// distances `nearest`, twice that, and so on, below `end`. Both are powers of two.
float across(float value, uint nearest, uint end, bool largest) {
    [[unroll]] for (uint apart = nearest; apart < end; apart *= 2) {
        float other = subgroupShuffleXor(value, apart);
        value = largest ? max(value, other) : value + other;
    }
    return value;
}

// A lane takes every LANES-th chunk of a row. Past the row's end it reads the last chunk, and its part of Q is zero.
uint ownChunk(uint c) { return c * LANES + gl_SubgroupInvocationID % LANES; }
uint ownColumn(uint c) { return min(ownChunk(c), STORED - 1); }

// The rows of Q that share a key head lie together. Each team of LANES lanes has a softmax of its own until the end:
// `peak` is its running maximum, and `total` is the sum of its weights.
float queries[ROWS][OWN], sums[ROWS][OWN], peak[ROWS], total[ROWS];

// Returns the product of query i with a key, times the scale. Each lane of the team gives its own chunks of the key.
float scoreOf(uint i, uvec4 key[CHUNKS]) {
    float sum = 0;
    [[unroll]] for (uint d = 0; d < OWN; d++) sum = fma(queries[i][d], element(key[d / CHUNK], d % CHUNK), sum);
    precise float score = scale * across(sum, 1, LANES, false); // so that the maximum and exp see the same rounding
    return score;
}

#if ROPE
// Starts the softmax of the first team of the first part with the new token, which that team also stores in the cache.
void addNewToken(uint keyHead, uint row0, bool isFirstPart) {
    bool isOwner = isFirstPart && gl_SubgroupInvocationID < LANES && keyCount > 0;
    uvec4 key[CHUNKS], value[CHUNKS];
    [[unroll]] for (uint c = 0; c < CHUNKS; c++) {
        key[c] = newKeyOrValue(keyHead, false, ownColumn(c));
        value[c] = newKeyOrValue(keyHead, true, ownColumn(c));
    }
    [[unroll]] for (uint i = 0; i < ROWS; i++) {
        float score = masked(scoreOf(i, key), min(row0 + i, (keyHead + 1) * sharing - 1), 0, cachedKeys());
        score = isOwner ? score : HIDDEN;
        peak[i] = max(score, LOWEST);
        total[i] = exp(score - peak[i]);
        [[unroll]] for (uint d = 0; d < OWN; d++) sums[i][d] = total[i] * element(value[d / CHUNK], d % CHUNK);
    }
    [[unroll]] for (uint c = 0; c < CHUNKS; c++)
        if (isOwner && row0 == keyHead * sharing && ownChunk(c) < STORED) {
            newK[(keyHead * N + cachedKeys()) * STORED + ownChunk(c)] = key[c];
            newV[(keyHead * N + cachedKeys()) * STORED + ownChunk(c)] = value[c];
        }
}
#endif

// Adds TN keys and their values to the online softmax of each of this workgroup's queries.
void addKeys(uint keyHead, uint row0, uint key0) {
    uvec4 keys[TN][CHUNKS], values[TN][CHUNKS];
    [[unroll]] for (uint j = 0; j < TN; j++)
        [[unroll]] for (uint c = 0; c < CHUNKS; c++) {
            uint at = (keyHead * N + min(key0 + j * TEAMS, cachedKeys() - 1)) * STORED + ownColumn(c);
            keys[j][c] = K[at];
            values[j][c] = V[at];
        }
    [[unroll]] for (uint i = 0; i < ROWS; i++) {
        uint row = min(row0 + i, (keyHead + 1) * sharing * M - 1);
        float scores[TN], highest = peak[i];
        [[unroll]] for (uint j = 0; j < TN; j++) {
            scores[j] = masked(scoreOf(i, keys[j]), row / M, row % M, key0 + j * TEAMS);
            if (ROPE != 0 && key0 + j * TEAMS >= cachedKeys()) scores[j] = HIDDEN;
            highest = max(highest, scores[j]);
        }
        float shrink = exp(peak[i] - highest);
        peak[i] = highest;
        total[i] *= shrink;
        [[unroll]] for (uint d = 0; d < OWN; d++) sums[i][d] *= shrink;
        [[unroll]] for (uint j = 0; j < TN; j++) {
            float weight = exp(scores[j] - highest);
            total[i] += weight;
            [[unroll]] for (uint d = 0; d < OWN; d++) sums[i][d] += weight * element(values[j][d / CHUNK], d % CHUNK);
        }
    }
}

const uint PEAK = STORED * CHUNK, TOTAL = PEAK + 1; // where a row of `parts` holds these two, after its sums
shared float parts[ROWS][SUBGROUPS][TOTAL + 1];

// Merges the teams' shares of row i into this subgroup's part.
void mergeTeams(uint i) {
    float highest = across(peak[i], LANES, SUBGROUP_SIZE, true), shrink = exp(peak[i] - highest);
    [[unroll]] for (uint own = 0; own < OWN; own++) {
        uint d = ownChunk(own / CHUNK) * CHUNK + own % CHUNK;
        float sum = across(shrink * sums[i][own], LANES, SUBGROUP_SIZE, false);
        if (gl_SubgroupInvocationID < LANES && d < PEAK) parts[i][gl_SubgroupID][d] = sum;
    }
    float whole = across(shrink * total[i], LANES, SUBGROUP_SIZE, false);
    if (gl_SubgroupInvocationID == 0) {
        parts[i][gl_SubgroupID][PEAK] = highest;
        parts[i][gl_SubgroupID][TOTAL] = whole;
    }
}

// A total is at least 1, unless the query sees no key.
void storeO(uint row, uint d, float sum, float whole) { O[row * ld + d] = INPUT(sum / max(whole, 1)); }

// Merges the subgroups' parts of one cell. With one slice, that is the result.
void mergeParts(uint i, uint d, uint row, uint slice) {
    float highest = LOWEST, sum = 0, whole = 0;
    [[unroll]] for (uint part = 0; part < SUBGROUPS; part++) highest = max(highest, parts[i][part][PEAK]);
    [[unroll]] for (uint part = 0; part < SUBGROUPS; part++) {
        float shrink = exp(parts[i][part][PEAK] - highest);
        sum += shrink * parts[i][part][d];
        whole += shrink * parts[i][part][TOTAL];
    }
    if (SLICES == 1) {
        storeO(row, d, sum, whole);
        return;
    }
    uint first = (row * SLICES + slice) * (D + 2);
    slices[first + d] = sum;
    if (d == 0) {
        slices[first + D] = highest;
        slices[first + D + 1] = whole;
    }
}

// The slices are interleaved along the keys, so workgroups that run together read neighbouring memory.
void attendToSlice(uint keyHead, uint row0, uint slice) {
    uint end = (keyHead + 1) * sharing * M;
    [[unroll]] for (uint i = 0; i < ROWS; i++) {
        peak[i] = LOWEST;
        total[i] = 0;
        [[unroll]] for (uint d = 0; d < OWN; d++) {
            uvec4 chunk = chunkOfQ(min(row0 + i, end - 1), ownColumn(d / CHUNK));
            queries[i][d] = ownChunk(d / CHUNK) < STORED ? element(chunk, d % CHUNK) : 0;
            sums[i][d] = 0;
        }
    }
#if ROPE
    addNewToken(keyHead, row0, slice == 0 && gl_SubgroupID == 0);
#endif
    // The loop counts blocks of BN keys. If it counted keys, NVIDIA's compiler would not always see that all lanes
    // leave it together. It would then test for that before each shuffle, which makes the loop five times slower.
    uint blocks = (cachedKeys() + BN - 1) / BN;
    [[dont_unroll]] for (uint block = slice * SUBGROUPS + gl_SubgroupID; block < blocks; block += SLICES * SUBGROUPS)
        addKeys(keyHead, row0, block * BN + gl_SubgroupInvocationID / LANES);
    [[unroll]] for (uint i = 0; i < ROWS; i++) mergeTeams(i);
    barrier();
    for (uint cell = gl_LocalInvocationIndex; cell < ROWS * PEAK; cell += THREADS) {
        uint i = cell / PEAK, d = cell % PEAK;
        if (row0 + i < end && d < D) mergeParts(i, d, row0 + i, slice);
    }
}

// The second pass merges the slices of one cell. The lanes search for the highest peak together. Then each loads MERGED
// slices at once, so that their latencies overlap.
void mergeSlices(uint row, uint d) {
    float highest = LOWEST, sum = 0, whole = 0;
    for (uint slice = gl_SubgroupInvocationID; slice < SLICES; slice += SUBGROUP_SIZE)
        highest = max(highest, slices[(row * SLICES + slice) * (D + 2) + D]);
    highest = across(highest, 1, SUBGROUP_SIZE, true);
    for (uint slice0 = 0; slice0 < SLICES; slice0 += MERGED) {
        vec3 loaded[MERGED];
        [[unroll]] for (uint i = 0; i < MERGED; i++) {
            uint first = (row * SLICES + min(slice0 + i, SLICES - 1)) * (D + 2);
            loaded[i] = vec3(slices[first + min(d, D - 1)], slices[first + D], slices[first + D + 1]);
        }
        [[unroll]] for (uint i = 0; i < MERGED; i++) {
            float shrink = slice0 + i < SLICES ? exp(loaded[i].y - highest) : 0;
            sum += shrink * loaded[i].x;
            whole += shrink * loaded[i].z;
        }
    }
    if (d < D) storeO(row, d, sum, whole);
}

void main() {
    uvec3 group = firstGroup + gl_WorkGroupID;
#if LENGTHS
    keyCount = clamp(lengths[group.z * sharing / heads], 0, int(N));
#endif
    uint first = group.z * sharing * M, d = group.x * SUBGROUP_SIZE + gl_SubgroupInvocationID;
    if (PASS == 0) attendToSlice(group.z, first + group.y * ROWS, group.x);
    if (PASS == 1) mergeSlices(first + group.y, d);
}
