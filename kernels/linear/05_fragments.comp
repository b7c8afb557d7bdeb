#version 460
// With a few tokens, `staged` waits at its barriers, and has too few workgroups to fill the GPU. Here the weights are
// decoded straight into fragments, without shared memory, and the subgroups of a workgroup divide K among themselves.
// That works because the terms of a sum may come in any order. A lane holds pairs of a fragment's cells. Each pair is
// tied to one 16-byte piece of one row, and takes that piece's next two terms at each step. The cost is a first pass,
// which rewrites X as f16 in the same order.
/* toml
op = "linear"
summary = "For a few tokens: weights are unpacked straight into matrix fragments"
parent = "linear/staged"
types = ["q4_0", "q8_0", "q4_k", "q5_k", "q6_k", "f16"]
rounds = "f16"
workgroup = ["THREADS"]
tile = ["BM", "BN"]
passes = 2
# The first pass has a workgroup for each token. The second (PASS is 1) has one for each tile.
grid = ["ceil_div(N, BN) if PASS else 1", "ceil_div(M, BM) if PASS else M", 1]
# X as f16, and then a scale for each token.
scratch = "4 * (TOKEN_SCALES_AT + M)"
constraints = ["BN % CM == 0", "BM % CN == 0", "CM * CK % (2 * SUBGROUP_SIZE) == 0", "CN * CK % (2 * SUBGROUP_SIZE) == 0",
               "CK % 8 == 0", "CM % 4 == 0", "BM * BN <= 64 * SUBGROUP_SIZE", "TOGETHER > 0"]
fallbacks = [{ CN = 16 }, { ROWS = 16, SHARERS = 4 }, { CN = 16, ROWS = 16, SHARERS = 4 }]
leaner = [{ CN = 16, ROWS = 16, SHARERS = 4, PREFETCH = 0 }]
# An estimate of one thread's loop iterations, for lavapipe's limit.
depth = "K // 8"
auto = "CM >= 16 and not SOFTWARE" # Intel's fragments have 8 rows, and its threads too few registers
priority = 50
variants = [
    { TOKENS = 8, ROWS = 16, SHARERS = 8 },
    { TOKENS = 8, ROWS = 16, SHARERS = 16 },
    { TOKENS = 8, ROWS = 32, SHARERS = 8 },
    { TOKENS = 16, ROWS = 16, SHARERS = 8 },
    { TOKENS = 16, ROWS = 32, SHARERS = 8 },
    { TOKENS = 24, ROWS = 32, SHARERS = 8 },
    { TOKENS = 24, ROWS = 32, SHARERS = 4 },
    { TOKENS = 32, ROWS = 16, SHARERS = 8 },
    { TOKENS = 32, ROWS = 32, SHARERS = 8 },
    { TOKENS = 32, ROWS = 32, SHARERS = 4 },
    { TOKENS = 32, ROWS = 64, SHARERS = 4 },
]

[parameters] # A 0 lets the shape decide; see [constants].
CN = 8
ROWS = 0
TOKENS = 0
SHARERS = 0
PREFETCH = 1 # 0 turns AHEAD off for every shape

[constants]
WIDE_X = "X_BYTES == 4"
# Enough fragments for the tokens, but at most four of 8 tokens, or two of any other shape.
BM = "TOKENS or CN * max(1, min(ceil_div(M, CN), 4 if CN == 8 and CK == 16 else 2))"
# Two fragments of rows share each load of X, unless the tokens are few and that would leave too few workgroups.
BN = "ROWS or CM * (1 if M <= 8 and N <= 128 * min(CORES, 128) else 2)"
ROLLED = "CK < 16"
# The subgroups that divide K: fewer if they are wide, or if many tokens make enough workgroups anyway.
SUBGROUPS = "SHARERS or (4 if SUBGROUP_SIZE > 32 or M > 32 else 8)"
# A core with at most 8 subgroups cannot hide the loads' latency behind other subgroups, but has registers to spare.
AHEAD = "PREFETCH and BM * BN <= 1024 and ceil_div(M, BM) * ceil_div(N, BN) * SUBGROUPS <= 8 * CORES"

[pushed]
# K is rounded up so that every subgroup gets whole rounds, of PAIRS pieces with up to 32 terms (4 chunks) each.
CHUNKS = "ceil_div(K, 32 * SUBGROUPS * PAIRS) * 4 * SUBGROUPS * PAIRS"
TOKEN_SCALES_AT = "4 * M * CHUNKS"

[cost]
# A variant's tile must be over half full, unless it is the smallest, and there may be at most 12 along the tokens.
# Tiles of over 16 rows must be enough for half the cores, and those of 32 rows for 4 subgroups more than the cores.
when = """(1 < M <= 12 * (TOKENS or 32) and TOKENS < 2 * max(M, 8)
           and (ROWS <= 16 or 2 * ceil_div(M, TOKENS or 32) * ceil_div(N, ROWS) > CORES)
           and (SHARERS != 4 or ROWS > 32 or ceil_div(M, TOKENS or 32) * ceil_div(N, ROWS or 32) > CORES))"""
# In one iteration each subgroup takes PAIRS pieces, and a piece is 16 bytes of codes.
iterations = "ceil_div(K, SUBGROUPS * PAIRS * (32 if W_BITS < 8 else 128 // W_BITS))"

[tune]
ROWS = [16, 32, 64]
SHARERS = [2, 4, 8, 16]
*/
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_vote : require

#ifndef SOURCE // the harness defines these for the types of X and Y, and DTYPE_q8_0 or the like for the weights
#define SOURCE float
#define SOURCE_QUAD vec4
#define TARGET float
#define TARGET_QUAD vec4
#define DTYPE_q4_0
#endif

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SUBGROUP_SIZE = 32; // from the device
layout(constant_id = 2) const uint CM = 16; // the shape of one multiply, from the device: CM x CK by CK x CN
layout(constant_id = 3) const uint CN = 16;
layout(constant_id = 4) const uint CK = 16;
layout(constant_id = 5) const bool WIDE_X = true; // X is f32
layout(constant_id = 6) const bool DIRECT = true; // false fills fragments through shared memory on any device
layout(constant_id = 7) const uint BM = 16; // a workgroup takes BM tokens and BN rows
layout(constant_id = 8) const uint BN = 16;
layout(constant_id = 9) const uint SUBGROUPS = 8;
layout(constant_id = 10) const bool ROLLED = false; // true stops the unrolling, so that lavapipe compiles faster
layout(constant_id = 11) const uint PASS = 0;
layout(constant_id = 12) const uint TOGETHER = 8; // chunks that one thread of the first pass loads at once
layout(constant_id = 13) const bool AHEAD = false; // true requests the weights a round before they are used
layout(constant_id = 20) const bool BIAS = false;
layout(constant_id = 21) const bool GATE = false;
layout(constant_id = 22) const bool RESIDUAL = false;
const uint THREADS = SUBGROUPS * SUBGROUP_SIZE;
const uint PAIRS = CK / 2; // pairs of cells along K in a fragment; each is fed by a piece of its own
const uint WORDS_A = CM * PAIRS / SUBGROUP_SIZE, WORDS_B = CN * PAIRS / SUBGROUP_SIZE; // pairs that one lane holds

layout(binding = 0) readonly buffer BufferX { uvec4 X[]; };
layout(binding = 1) readonly buffer Halves { uint16_t halvesOfW[]; };
layout(binding = 1) readonly buffer Words { uint W[]; };
layout(binding = 1) readonly buffer Pairs { uvec2 pairsOfW[]; };
layout(binding = 1) readonly buffer Quads { uvec4 quadsOfW[]; };
layout(binding = 2) buffer BufferY { TARGET Y[]; };
layout(binding = 3) readonly buffer BufferBias { float bias[]; };
layout(binding = 4) readonly buffer BufferGate { float gate[]; };
layout(binding = 6) writeonly buffer Packing { uvec4 packing[]; }; // the scratch buffer, as the first pass writes it
layout(binding = 6) readonly buffer Packed { uvec4 packedX[]; };   // and as the second pass reads it
layout(push_constant) uniform Problem {
    uvec3 firstGroup;                // where this dispatch starts, when a large grid is split
    uint M, N, K;                    // M tokens of K terms, and N rows of weights
    uint ldx, ldy, ldGate;           // elements from one token to the next
    uint highAt, partsAt, scalesAt;  // the word of W at which each further plane starts; the codes start at 0
    float epsilon;                   // the RMS norm's epsilon, for a rung that fuses the norm
    uint CHUNKS;                     // chunks of 8 terms in a packed token
    uint TOKEN_SCALES_AT;            // the word of the scratch buffer at which the tokens' scales start
};

// A *piece* is 16 bytes of one row's codes, TERMS of them, with the scales that go with them.
#include "weights.glsl"
#include "load_halves.glsl"

// Packed X is laid out as [round][chunk of a piece][token][piece], so what the lanes load together lies together. A
// *chunk* is 8 terms, and a *round* is the PAIRS pieces of each row that fill a fragment's pairs of cells.
uint packedAt(uint round, uint chunk, uint token, uint piece) { return ((round * (TERMS / 8) + chunk) * M + token) * PAIRS + piece; }

void packToken(uint token) {
    float scale = findTokenScale(token);
    [[dont_unroll]] for (uint first = gl_LocalInvocationIndex; first < CHUNKS; first += TOGETHER * THREADS) {
        uvec4 pairs[TOGETHER];
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) pairs[i] = loadX(token, first + i * THREADS, scale);
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
            uint chunk = first + i * THREADS, piece = chunk / (TERMS / 8);
            if (chunk < CHUNKS) packing[packedAt(piece / PAIRS, chunk % (TERMS / 8), token, piece % PAIRS)] = pairs[i];
        }
    }
}

#include "store_cell.glsl"

// The weights are A, and the tokens are B.
#define FragmentA coopmat<float16_t, gl_ScopeSubgroup, CM, CK, gl_MatrixUseA>
#define FragmentB coopmat<float16_t, gl_ScopeSubgroup, CK, CN, gl_MatrixUseB>
#define FragmentC coopmat<float, gl_ScopeSubgroup, CM, CN, gl_MatrixUseAccumulator>
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor, BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

const uint FRAGMENT_WORDS = (CM > CN ? CM : CN) * PAIRS;
shared uint numbers[FRAGMENT_WORDS], relay[SUBGROUPS * FRAGMENT_WORDS];
shared float parts[SUBGROUPS * BM * CM]; // [subgroup][token][row], for one fragment's rows at a time
shared float scales[BM];
uint corner() { return gl_SubgroupID * FRAGMENT_WORDS; }

// For each of this lane's pairs of cells, these hold its row or token times PAIRS, plus the piece that it is tied to.
uint placesA[WORDS_A], placesB[WORDS_B];

// Fills placesA and placesB. Vulkan does not say which lane holds which cell, so the shader finds out by loading
// fragments in which pair i holds i and i + 0.5. Returns false if a lane's cells do not come in pairs along K.
// Fragments are then filled by way of the shared array `relay`.
bool findPlaces() {
    for (uint i = gl_LocalInvocationIndex; i < FRAGMENT_WORDS; i += THREADS) numbers[i] = packHalf2x16(vec2(i, i + 0.5));
    barrier();
    FragmentA a;
    FragmentB b;
    coopMatLoad(a, numbers, 0, PAIRS, BY_ROWS);
    coopMatLoad(b, numbers, 0, PAIRS, BY_COLUMNS);
    bool paired = DIRECT && a.length() == 2 * WORDS_A && b.length() == 2 * WORDS_B;
    [[unroll]] for (uint w = 0; w < WORDS_A; w++) {
        placesA[w] = uint(float(a[2 * w]));
        paired = paired && float(a[2 * w]) == placesA[w] && float(a[2 * w + 1]) == placesA[w] + 0.5;
    }
    [[unroll]] for (uint w = 0; w < WORDS_B; w++) {
        placesB[w] = uint(float(b[2 * w]));
        paired = paired && float(b[2 * w]) == placesB[w] && float(b[2 * w + 1]) == placesB[w] + 0.5;
    }
    if (subgroupAll(paired)) return true;
    [[unroll]] for (uint w = 0; w < WORDS_A; w++) placesA[w] = w * SUBGROUP_SIZE + gl_SubgroupInvocationID;
    [[unroll]] for (uint w = 0; w < WORDS_B; w++) placesB[w] = w * SUBGROUP_SIZE + gl_SubgroupInvocationID;
    return false;
}

// These turn this lane's pairs of f16 into a fragment: directly, or else through shared memory.
FragmentA asA(uint words[WORDS_A], bool direct) {
    FragmentA cells;
    if (direct) {
        [[unroll]] for (uint e = 0; e < 2 * WORDS_A; e++) cells[e] = unpackFloat2x16(words[e / 2])[e % 2];
    } else {
        subgroupBarrier();
        [[unroll]] for (uint w = 0; w < WORDS_A; w++) relay[corner() + w * SUBGROUP_SIZE + gl_SubgroupInvocationID] = words[w];
        subgroupBarrier();
        coopMatLoad(cells, relay, corner(), PAIRS, BY_ROWS);
    }
    return cells;
}

FragmentB asB(uint words[WORDS_B], bool direct) {
    FragmentB cells;
    if (direct) {
        [[unroll]] for (uint e = 0; e < 2 * WORDS_B; e++) cells[e] = unpackFloat2x16(words[e / 2])[e % 2];
    } else {
        subgroupBarrier();
        [[unroll]] for (uint w = 0; w < WORDS_B; w++) relay[corner() + w * SUBGROUP_SIZE + gl_SubgroupInvocationID] = words[w];
        subgroupBarrier();
        coopMatLoad(cells, relay, corner(), PAIRS, BY_COLUMNS);
    }
    return cells;
}

FragmentC sums[BN / CM][BM / CN];
Piece fetched[BN / CM][WORDS_A];

// Requests one round: PAIRS pieces of each row, starting at piece `first`. Past an edge, a load takes the last piece or
// row that exists.
void fetch(uint row0, uint first) {
    [[unroll]] for (uint i = 0; i < BN / CM; i++)
        [[unroll]] for (uint w = 0; w < WORDS_A; w++) {
            uint row = min(row0 + i * CM + placesA[w] / PAIRS, N - 1);
            fetched[i][w] = loadPiece(row * piecesInRow() + min(first + placesA[w] % PAIRS, piecesInRow() - 1));
        }
}

// Adds the round that starts at piece `first` to the sums.
void addRound(uint token0, uint row0, uint first, bool direct) {
    if (!AHEAD) fetch(row0, first);
    Piece pieces[BN / CM][WORDS_A];
    [[unroll]] for (uint i = 0; i < BN / CM; i++)
        [[unroll]] for (uint w = 0; w < WORDS_A; w++) pieces[i][w] = fetched[i][w];
    if (AHEAD) fetch(row0, first + SUBGROUPS * PAIRS);
    [[unroll]] for (uint chunk = 0; chunk < TERMS / 8; chunk += ROLLED ? min(K, 1) : 1) {
        uvec4 terms[BM / CN][WORDS_B];
        [[unroll]] for (uint j = 0; j < BM / CN; j++)
            [[unroll]] for (uint w = 0; w < WORDS_B; w++)
                terms[j][w] = packedX[packedAt(first / PAIRS, chunk, min(token0 + j * CN + placesB[w] / PAIRS, M - 1), placesB[w] % PAIRS)];
        [[unroll]] for (uint step = 0; step < 4; step += ROLLED ? min(K, 1) : 1)
            [[unroll]] for (uint i = 0; i < BN / CM; i++) {
                uint weights[WORDS_A], tokens[WORDS_B];
                [[unroll]] for (uint w = 0; w < WORDS_A; w++) weights[w] = pairOf(pieces[i][w], chunk, step);
                FragmentA a = asA(weights, direct);
                [[unroll]] for (uint j = 0; j < BM / CN; j++) {
                    [[unroll]] for (uint w = 0; w < WORDS_B; w++) tokens[w] = terms[j][w][step];
                    sums[i][j] = coopMatMulAdd(a, asB(tokens, direct), sums[i][j]);
                }
            }
    }
}

// Adds this subgroup's rounds. lavapipe loses fragments in a loop whose length differs between subgroups, so if ROLLED,
// every subgroup runs as many rounds as the first, even if its last adds only zeros.
void addRounds(uint token0, uint row0, bool direct) {
    uint own = gl_SubgroupID * PAIRS;
    if (AHEAD && K > 0) fetch(row0, own);
    [[dont_unroll]] for (uint first = 0; first + (ROLLED ? 0 : own) < piecesInRow(); first += SUBGROUPS * PAIRS)
        addRound(token0, row0, first + own, direct);
}

// Adds up the subgroups' parts for CM rows, and stores them.
void storeRows(uint token0, uint row0) {
    [[unroll]] for (uint first = 0; first < BM * CM; first += THREADS) {
        uint cell = first + gl_LocalInvocationIndex, token = token0 + cell / CM, row = row0 + cell % CM;
        if (cell >= BM * CM || token >= M || row >= N) continue;
        float sum = 0;
        [[unroll]] for (uint part = 0; part < SUBGROUPS; part++) sum += parts[part * BM * CM + cell];
        store(token, row, sum * scales[cell / CM]);
    }
}

void main() {
    uvec3 group = firstGroup + gl_WorkGroupID;
    if (PASS == 0) {
        packToken(group.y);
        return;
    }
    uint token0 = group.y * BM, row0 = group.x * BN;
    [[unroll]] for (uint i = 0; i < BN / CM; i++)
        [[unroll]] for (uint j = 0; j < BM / CN; j++) sums[i][j] = FragmentC(0);
    float scale = tokenScale(token0 + gl_LocalInvocationIndex % BM); // requested now, so that the stores need not wait
    if (findPlaces()) addRounds(token0, row0, true);
    else addRounds(token0, row0, false);

    if (gl_LocalInvocationIndex < BM) scales[gl_LocalInvocationIndex] = scale;
    for (uint t = THREADS + gl_LocalInvocationIndex; t < BM; t += THREADS) scales[t] = tokenScale(token0 + t);
    [[unroll]] for (uint i = 0; i < BN / CM; i++) {
        if (i > 0) barrier();
        [[unroll]] for (uint j = 0; j < BM / CN; j++)
            coopMatStore(sums[i][j], parts, (gl_SubgroupID * BM + j * CN) * CM, CM, BY_COLUMNS);
        barrier();
        storeRows(token0, row0 + i * CM);
    }
}
