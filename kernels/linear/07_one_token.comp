#version 460
// For one token, `integer_dot` is limited by the fixed cost of its dispatches: starting and ending one takes an H100 as
// long as reading 15 MB. So here the norm, the rounding of X, the product and the gate's product are all one dispatch.
// One large workgroup on each core rounds X into shared memory while its first weights are being loaded, and then walks
// through many rows. The cost is that every workgroup repeats the rounding. That still pays for up to a few tokens.
/* toml
op = "linear"
summary = "For one token or a few: the norm, the rounding and a gated pair of products in one dispatch"
parent = "linear/integer_dot"
types = ["q4_0", "q8_0", "q4_k", "q5_k", "q6_k", "f16"]
rounds = "int8"
workgroup = ["THREADS"]
tile = ["BM", "WN * SUBGROUPS // TEAM"]
grid = ["GROUPS", "ceil_div(M, BM)", 1]
constraints = ["SUBGROUP_SIZE >= 4", "0 < LOADS <= 16", "MOST_GROUPS > 0", "0 < BM * WN <= SUBGROUP_SIZE", "SUBGROUPS % TEAM == 0"]
fallbacks = [{ SUBGROUPS = 16 }, { SUBGROUPS = 16, TOKENS = 2 }, { SUBGROUPS = 16, TOKENS = 1 },
             { SUBGROUPS = 4, TOKENS = 1 }, { SUBGROUPS = 2, TOKENS = 1 }]
# An estimate of one thread's loop iterations, for lavapipe's limit.
depth = "ceil_div(N, GROUPS * WN * SUBGROUPS // TEAM) * BM * WN * K // 64"
# With over 8 tokens, or more than 2^19 multiply-adds for each core, the matrix units are worth a second dispatch.
auto = "(M == 1 or M <= 8 and M * N * K <= (1 << 19) * CORES) and not SOFTWARE"
priority = 70
# Half as many threads may have twice the registers, which several tokens can use.
variants = [{}, { SUBGROUPS = 16, LOADS = 4 }]

[parameters]
MOST_GROUPS = "CORES" # so that each core rounds X only once
TOKENS = 4 # the most tokens of one workgroup
ROWS = 0 # 0 lets the shape decide; see WN below
SHARERS = 0 # likewise; see TEAM

[constants]
BLOCKS = "max(1, ceil_div(K, 32))"
PIECES = "ceil_div(K, 32 if W_BITS < 8 else 128 // W_BITS)"
# A workgroup takes 4 or 2 tokens if they fit into 32 KiB once they are rounded, not counting their scales.
BM = """(4 if M > 2 and TOKENS >= 4 and SUBGROUPS % 4 == 0 and K <= (4096 if W_BITS == 16 else 8192) else
         2 if min(M, TOKENS) > 1 and SUBGROUPS % 2 == 0 and K <= (8192 if W_BITS == 16 else 16384) else 1)"""
# With several tokens, shared memory is the limit, so two rows share each read of X. A row and its gate's already do.
WN = "ROWS or (2 if 2 <= BM <= SUBGROUP_SIZE // 2 and not GATE_WEIGHTS else 1)"
# TEAM is the number of subgroups that share each set of WN rows: 1, 2 or 4. It is more than 1 only if subgroups would
# otherwise have no rows, and if each lane still gets 1.5 pieces (of 16 bytes) of a row.
TEAM = """SHARERS or (1 if SUBGROUPS % 4 else max(1, (1 << ceil_log2(1 + min(
    4, SUBGROUPS * MOST_GROUPS // max(1, ceil_div(N, WN) * ceil_div(M, BM)), 2 * PIECES // (3 * SUBGROUP_SIZE)))) // 2))"""

[pushed]
# A workgroup gets at least four sets of rows, so that a tiny matrix does not start a huge number of idle threads.
GROUPS = "max(1, min(MOST_GROUPS // max(1, ceil_div(M, BM)), ceil_div(N, 4 * WN)))"

[cost]
# The bounds on M are wider than those of `auto` above, so that the cost model can decide at how many tokens another
# rung becomes faster. That model is fitted on weights that may be in the L2 cache, but a language model's weights come
# from memory. For one token and a large matrix from memory, the default is faster than the variant with more LOADS, so
# that variant is left out there.
when = "(M <= 4 or M <= 16 and M * N * K <= 1 << 28) and (LOADS <= 2 or M > 1 or N * K < 1 << 24)"
workgroups = "GROUPS * ceil_div(M, BM)"
# A piece for each lane of a subgroup takes about 3 + BM units of time, and rounding 45 terms of X takes one. An
# iteration is 64 such units. The first term counts the subgroups' turns at a set of rows. It is the average of the true
# count and of that count rounded up to whole workgroups, since an idle subgroup saves only about half of its time.
iterations = """((ceil_div(N, WN * GROUPS) * TEAM + ceil_div(N * TEAM, WN * GROUPS * SUBGROUPS) * SUBGROUPS) / 2.0
                 * WN * IN_LANE * (3 + BM) + BM * K / 45.0) / 64"""

[tune]
SUBGROUPS = [8, 16, 32]
MOST_GROUPS = ["CORES", "2 * CORES", "4 * CORES", 64, 4096]
LOADS = [2, 4, 8]
*/
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_EXT_integer_dot_product : require

#ifndef SOURCE // the harness defines these for the types of X and Y, and DTYPE_q8_0 or the like for the weights
#define SOURCE float
#define SOURCE_QUAD vec4
#define TARGET float
#define TARGET_QUAD vec4
#define DTYPE_q4_0
#endif

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SUBGROUP_SIZE = 32; // from the device
layout(constant_id = 2) const uint SUBGROUPS = 32;
layout(constant_id = 3) const uint BLOCKS = 128; // blocks of 32 terms in a token
layout(constant_id = 4) const uint LOADS = 2;    // the most pieces of one row that a lane requests at once
layout(constant_id = 5) const uint PIECES = 128; // pieces in a row
layout(constant_id = 6) const uint BM = 1;       // a workgroup's tokens, which share each load of W
layout(constant_id = 7) const uint WN = 1;       // the rows in a *set*, which share each read of X
layout(constant_id = 8) const uint TEAM = 1;     // the subgroups in a *team*, which multiplies one set at a time
layout(constant_id = 20) const bool BIAS = false;
layout(constant_id = 21) const bool GATE = false;         // the gate's values are given
layout(constant_id = 22) const bool RESIDUAL = false;
layout(constant_id = 23) const bool GATE_WEIGHTS = false; // they are the product of X with a second matrix
layout(constant_id = 24) const bool NORM = false;
const uint THREADS = SUBGROUPS * SUBGROUP_SIZE, MATRICES = GATE_WEIGHTS ? 2 : 1;

layout(binding = 0) readonly buffer BufferX { SOURCE_QUAD X[]; };
layout(binding = 1) readonly buffer Halves { uint16_t halvesOfW[]; };
layout(binding = 1) readonly buffer Words { uint W[]; };
layout(binding = 1) readonly buffer Pairs { uvec2 pairsOfW[]; };
layout(binding = 1) readonly buffer Quads { uvec4 quadsOfW[]; };
layout(binding = 2) buffer BufferY { TARGET Y[]; };
layout(binding = 3) readonly buffer BufferBias { float bias[]; };
layout(binding = 4) readonly buffer BufferGate { float gate[]; };
layout(binding = 4) readonly buffer GateHalves { uint16_t halvesOfGate[]; }; // with GATE_WEIGHTS, a matrix like W
layout(binding = 4) readonly buffer GateWords { uint wordsOfGate[]; };
layout(binding = 4) readonly buffer GatePairs { uvec2 pairsOfGate[]; };
layout(binding = 4) readonly buffer GateQuads { uvec4 quadsOfGate[]; };
layout(binding = 5) readonly buffer BufferGain { vec4 gain[]; };
layout(push_constant) uniform Problem {
    uvec3 firstGroup;                // where this dispatch starts, when a large grid is split
    uint M, N, K;                    // M tokens of K terms, and N rows of weights
    uint ldx, ldy, ldGate;           // elements from one token to the next
    uint highAt, partsAt, scalesAt;  // the word of W at which each further plane starts; the codes start at 0
    float epsilon;                   // the RMS norm's epsilon, for a rung that fuses the norm
    uint GROUPS;                     // workgroups along x
};

// A *piece* is 16 bytes of one row's codes, TERMS of them, with the scales that go with them.
#define READS_GATE_WEIGHTS
#include "weights.glsl"
#include "round_to_bytes.glsl"

// A *chunk* is 8 terms of X. Each token is rounded by HELPERS subgroups, whose lanes take a chunk in each iteration.
const uint CHUNKS = 4 * BLOCKS, HELPERS = SUBGROUPS / BM, STRIDE = HELPERS * SUBGROUP_SIZE;
const uint ITERATIONS = (CHUNKS + STRIDE - 1) / STRIDE;

// X, divided by the scale of each block of 32 terms. A uvec4 holds 16 bytes, or 8 f16 if the weights are f16. The piece
// is the last index, so that neighbouring lanes read neighbouring banks.
shared uvec4 rounded[BM][(TERMS + 15) / 16][BLOCKS * (32 / TERMS)];
// For each block, x is its scale. y is the sum of its bytes or, if the weights have a scale for every 16 terms, two
// 16-bit sums, one for each half. q8_0 has no offset, so it ignores the sums.
shared uvec2 summaries[BM][BLOCKS];
shared float squares[BM][HELPERS];
shared vec2 shares[SUBGROUPS][BM * WN];

// Returns what subgroupAdd would. NVIDIA's subgroupAdd has a branch, so several of them cannot overlap as these can.
float sumOfLanes(float sum) {
    [[unroll]] for (uint distance = 1; distance < SUBGROUP_SIZE; distance *= 2) sum += subgroupShuffleXor(sum, distance);
    return sum;
}

// Returns 8 terms of X, times the norm's gains, or zeros past the end. It adds the terms' squares to `square`.
mat2x4 loadChunk(uint token, uint chunk, inout float square) {
    mat2x4 terms;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        bool isPast = (IS_QUANTISED == 0 || CHUNKS % STRIDE > 0) && 4 * (2 * chunk + i) >= K;
        uint quad = isPast ? 0 : 2 * chunk + i;
        terms[i] = vec4(X[token * (ldx / 4) + quad]) * float(!isPast);
        square += dot(terms[i], terms[i]);
        if (NORM) terms[i] *= gain[quad];
    }
    return terms;
}

// Returns a word whose lowest byte is term * factor, rounded. The last bit of a float near 1.5 * 2^23 is worth 1, so
// adding that number rounds without a conversion, which is slow on many chips.
uint asByte(float term, float factor) {
    precise float shifted = fma(term, factor, 12582912.0);
    return floatBitsToUint(shifted);
}

// Rounds a chunk of token t into shared memory. Four neighbouring lanes hold one block, and find its largest term by
// shuffles. If that is infinite or NaN the bytes mean nothing, but the block's scale then leaves no sum finite.
void roundChunk(uint t, uint chunk, mat2x4 terms) {
    uint peak = max(peakBits(terms[0]), peakBits(terms[1]));
    peak = max(peak, subgroupShuffleXor(peak, 1));
    peak = max(peak, subgroupShuffleXor(peak, 2));
    float factor = peak > floatBitsToUint(SMALLEST_PEAK) ? 127 / uintBitsToFloat(peak) : 0;
    bool exists = CHUNKS % STRIDE == 0 || chunk < CHUNKS;
    int sum = 0;
#if IS_QUANTISED
    uvec2 own = uvec2(0);
    [[unroll]] for (uint word = 0; word < 2; word++)
        [[unroll]] for (uint byte = 0; byte < 4; byte++) {
            uint k = termOf(word, byte);
            own[word] = bitfieldInsert(own[word], asByte(terms[k / 4][k % 4], factor), int(8 * byte), 8);
        }
    uvec4 bytes = uvec4(own, subgroupShuffleXor(own, 1)); // the even lanes now hold 16 bytes in the right order
    if (exists && chunk % 2 == 0) rounded[t][chunk % (TERMS / 8) / 2][chunk / (TERMS / 8)] = bytes;
    [[unroll]] for (uint word = 0; word < 4; word++) sum += dotPacked4x8EXT(int(bytes[word]), 0x01010101);
    int secondHalf = subgroupShuffleXor(sum, 2);
    sum = TERMS_PER_SCALE == 32 ? sum + secondHalf : (sum & 0xffff) | (secondHalf << 16);
#else
    terms *= factor;
    if (exists) rounded[t][0][chunk] = uvec4(packHalf2x16(terms[0].xy), packHalf2x16(terms[0].zw), packHalf2x16(terms[1].xy), packHalf2x16(terms[1].zw));
#endif
    if (exists && chunk % 4 == 0) summaries[t][chunk / 4] = uvec2(floatBitsToUint(uintBitsToFloat(peak) / 127), sum);
}

#if IS_QUANTISED
// Returns the sum of a run of 16 codes of piece number p, times the bytes of token t that go with them.
int timesBytes(Piece piece, uint run, uint t, uint p) {
    ivec4 bytes = ivec4(rounded[t][run][p]);
    int sum = 0;
    [[unroll]] for (uint word = 0; word < 4; word++) sum += dotPacked4x8EXT(codesOf(piece, 4 * run + word), bytes[word]);
    return sum;
}
#endif

// Returns the dot product of piece number p of a row with the rounded terms of token t that go with it.
float timesX(Piece piece, uint t, uint p) {
    uvec2 summary = summaries[t][p / (32 / TERMS)];
    float total = 0;
#if IS_QUANTISED && TERMS_PER_SCALE == 32
    total = scaled(piece, 0, timesBytes(piece, 0, t, p) + timesBytes(piece, 1, t, p), int(summary.y));
#elif IS_QUANTISED
    [[unroll]] for (uint run = 0; run < TERMS / 16; run++)
        total += scaled(piece, run, timesBytes(piece, run, t, p), bitfieldExtract(int(summary.y), int(16 * run), 16));
#else
    uvec4 pairs = rounded[t][0][p];
    [[unroll]] for (uint i = 0; i < 4; i++) total += dot(unpackHalf2x16(piece.codes[i]), unpackHalf2x16(pairs[i]));
#endif
    return uintBitsToFloat(summary.x) * total;
}

// A team's LANES take neighbouring pieces of a row. Past the row's end they take its last piece, and add nothing.
// A lane's pieces are cut into equal batches.
const uint LANES = TEAM * SUBGROUP_SIZE, IN_LANE = PIECES > 0 ? (PIECES + LANES - 1) / LANES : 1;
const uint BATCHES = (IN_LANE + LOADS - 1) / LOADS, BATCH = (IN_LANE + BATCHES - 1) / BATCHES;
uint laneInTeam() { return gl_SubgroupID % TEAM * SUBGROUP_SIZE + gl_SubgroupInvocationID; }
bool isInRow(uint p) { return PIECES % (BATCH * LANES) == 0 || p < PIECES; }
uint clampedToRow(uint p) { return isInRow(p) ? p : PIECES - 1; }

Piece pieces[BATCH][WN][MATRICES];

// Requests a batch of pieces from each row of a set. A row past N loads the first piece, which is cached.
void fetch(uint row0, uint first) {
    [[unroll]] for (uint i = 0; i < BATCH; i++)
        [[unroll]] for (uint r = 0; r < WN; r++) {
            uint at = row0 + r < N ? (row0 + r) * PIECES + clampedToRow(first + i * LANES + laneInTeam()) : 0;
            [[unroll]] for (uint m = 0; m < MATRICES; m++) pieces[i][r][m] = loadPiece(m == 1, at);
        }
}

// Rounds the tokens into shared memory, and requests the first weights meanwhile.
void prepare(uint token0, uint row0) {
    mat2x4 terms[ITERATIONS];
    uint t = gl_SubgroupID % BM, helper = gl_SubgroupID / BM, own = helper * SUBGROUP_SIZE + gl_SubgroupInvocationID;
    bool hasChunks = CHUNKS >= STRIDE || helper * SUBGROUP_SIZE < CHUNKS; // short tokens leave subgroups idle
    float square = 0;
    [[unroll]] for (uint i = 0; i < ITERATIONS; i++)
        if (hasChunks) terms[i] = loadChunk(min(token0 + t, M - 1), i * STRIDE + own, square);
    fetch(row0, 0);
    [[unroll]] for (uint i = 0; i < ITERATIONS; i++) if (hasChunks) roundChunk(t, i * STRIDE + own, terms[i]);
    if (NORM) square = sumOfLanes(square);
    if (NORM && gl_SubgroupInvocationID == 0) squares[t][helper] = square;
    barrier();
}

// Returns the norm's factor for token t. Each block is divided by its own largest term, so the factor would not change
// the rounding, and can be applied to the finished sums.
float normFactor(uint t) {
    float square = 0;
    [[unroll]] for (uint helper = 0; helper < HELPERS; helper++) square += squares[t][helper];
    return inversesqrt(square / K + epsilon);
}

// Multiplies the tokens by a set of rows of W, and of the gate's weights. Lane t * WN + r returns the subgroup's two
// sums for token t and row r. As soon as a batch is used, the next one is requested, which may belong to the next set.
vec2 multiply(uint row0, uint nextRow0) {
    vec2 sums[BM * WN];
    [[unroll]] for (uint cell = 0; cell < BM * WN; cell++) sums[cell] = vec2(0);
    [[dont_unroll]] for (uint first = 0; first < PIECES; first += BATCH * LANES) {
        [[unroll]] for (uint i = 0; i < BATCH; i++)
            [[unroll]] for (uint cell = 0; cell < BM * WN; cell++)
                [[unroll]] for (uint m = 0; m < MATRICES; m++) {
                    uint p = first + i * LANES + laneInTeam();
                    sums[cell][m] += timesX(pieces[i][cell % WN][m], cell / WN, clampedToRow(p)) * float(isInRow(p));
                }
        bool isLast = first + BATCH * LANES >= PIECES;
        if (!isLast || nextRow0 < N) fetch(isLast ? nextRow0 : row0, isLast ? 0 : first + BATCH * LANES);
    }
    vec2 own = vec2(0);
    [[unroll]] for (uint cell = 0; cell < BM * WN; cell++) {
        vec2 total = vec2(sumOfLanes(sums[cell].x), GATE_WEIGHTS ? sumOfLanes(sums[cell].y) : 0);
        if (gl_SubgroupInvocationID == cell) own = total;
    }
    return own;
}

// Returns the sums of a whole team in its first subgroup. The whole workgroup must call this together.
vec2 sumOfTeam(vec2 sums) {
    barrier();
    if (gl_SubgroupInvocationID < BM * WN) shares[gl_SubgroupID][gl_SubgroupInvocationID] = sums;
    barrier();
    if (laneInTeam() < BM * WN) [[unroll]] for (uint i = 1; i < TEAM; i++) sums += shares[gl_SubgroupID + i][laneInTeam()];
    return sums;
}

// Returns what the cell's result is to be added to.
float residualAt(uint token, uint row) { return RESIDUAL && token < M && row < N ? float(Y[token * ldy + row]) : 0; }

void main() {
    uvec3 group = firstGroup + gl_WorkGroupID;
    // The sets are dealt out to the workgroups first, and then to their teams, so every core gets an equal share.
    uint teamOffset = gl_SubgroupID / TEAM * GROUPS * WN, stride = SUBGROUPS / TEAM * GROUPS * WN;
    uint row0 = group.x * WN + teamOffset;
    // A team's first BM * WN lanes each store one cell. The others get a token past the edge.
    uint t = laneInTeam() / WN, r = laneInTeam() % WN, token = t < BM ? group.y * BM + t : M;
    float old = residualAt(token, row0 + r);
    if (PIECES > 0) prepare(group.y * BM, row0);
    float factor = NORM && PIECES > 0 ? normFactor(min(t, BM - 1)) : 1;
    // A team without a row must still come to sumOfTeam's barriers, as long as the first team has one.
    [[dont_unroll]] for (; row0 - (TEAM > 1 ? teamOffset : 0) < N; row0 += stride) {
        vec2 sums = row0 < N ? multiply(row0, row0 + stride) : vec2(0);
        sums = factor * (TEAM > 1 ? sumOfTeam(sums) : sums);
        uint row = row0 + r;
        if (token < M && row < N) {
            float sum = BIAS ? sums.x + bias[row] : sums.x, g = GATE ? gate[token * ldGate + row] : sums.y;
            if (GATE || GATE_WEIGHTS) sum *= g / (1 + exp(min(-g, 80))); // SiLU; the min keeps exp finite
            Y[token * ldy + row] = TARGET(old + sum);
        }
        old = residualAt(token, row + stride);
    }
}
