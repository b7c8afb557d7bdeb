#version 460
// `tiled` loads and decodes each weight again for every 64 tokens. Here the two operands swap roles. X is packed in
// fragment order and goes straight to the matrix units, while the weights are decoded into shared memory, once for 256
// tokens. The cost is that such large tiles are few. So the tiles of the last wave of workgroups are cut into *slices*
// along K, which a last pass adds.
/* toml
op = "linear"
summary = "For hundreds of tokens: X packed in fragment order, and weights unpacked into shared memory"
parent = "linear/tiled"
types = ["q4_0", "q8_0", "q4_k", "q5_k", "q6_k", "f16"]
rounds = "f16"
workgroup = ["THREADS"]
tile = ["BM", "BN"]
# Each pass has a TASK. Task 0 has a workgroup to find each token's scale, and is left out if X is f16. Task 1 has one to
# pack each stage of BAND tokens, and task 2 one to multiply each whole tile or slice. Task 3, if there are slices, has a
# thread to add them for every four cells of a tile in the last wave.
passes = "2 + WIDE_X + (SLICES > 1)"
grid = ["1 if TASK == 0 else STAGES if TASK == 1 else WHOLE + LAST * SLICES if TASK == 2 else ceil_div(BM * BN // 4, THREADS)",
        "M if TASK == 0 else ceil_div(M, BM) * BM // BAND if TASK == 1 else 1 if TASK == 2 else LAST", 1]
# X as f16, padded to whole tiles and stages; then a tile of floats for each slice; and then a scale for each token.
scratch = "4 * (TOKEN_SCALES_AT + M)"
constraints = ["BM % WM == 0", "ROWS % WN == 0", "WM % CN == 0", "OUTPUTS % CM == 0", "CK % 8 == 0", "CM % 4 == 0",
               "WM * WN <= 128 * SUBGROUP_SIZE", "ROWS * ACROSS % THREADS == 0", "THREADS % ACROSS == 0",
               "BM % BAND == 0", "BAND % CN == 0", "BAND * WIDTH % THREADS == 0", "CN * PATCH % (4 * SUBGROUP_SIZE) == 0",
               "AHEAD == 2 or AHEAD == 4", "PLACES > 0"]
fallbacks = [{ BM = 128, ROWS = 64, WN = 64 }, { BM = 16, ROWS = 32, WM = 16, WN = 16, BAND = 16, ROLLED = 1 },
             { BM = 32, ROWS = 32, WM = 16, WN = 16, BAND = 32 }]
leaner = [{ BM = 128, ROWS = 64, WN = 64 }]
# An estimate of one thread's loop iterations, for lavapipe's limit.
depth = "K // 8"
# The tiles of 256 tokens must be four fifths full. To pay for the further passes, each core needs 2^25 multiply-adds,
# counting at most 128 cores.
auto = """(5 * M > 4 * ceil_div(M, 256) * 256 and min(N, K) >= 512 and M * N * K >= 8192 * 4096 * min(CORES, 128)
           and CM >= 16 and not SOFTWARE)"""
priority = 80
# Smaller tiles waste less on a ragged number of tokens, and need fewer slices to fill the cores.
variants = [
    {},
    { BM = 256, ROWS = 64, WM = 64, WN = 64 },
    { BM = 128, ROWS = 128, WM = 32, WN = 128 },
    { BM = 128, ROWS = 128, WM = 32, WN = 64 },
    { BM = 128, ROWS = 64, WM = 32, WN = 64 },
    { BM = 64, ROWS = 128, WM = 32, WN = 64 },
    { BM = 64, ROWS = 64, WM = 32, WN = 32 },
]
defines = { CORES = "${CORES}" } # passes the device's number of cores to the GLSL as a macro

[constants]
WIDE_X = "X_BYTES == 4"

[pushed]
STAGES = "max(1, ceil_div(K, 2 * BK)) * 2"
# The tiles in the last wave, which does not fill all PLACES workgroup slots, and the tiles before it.
LAST = "ceil_div(M, BM) * ceil_div(N, BN) % max(PLACES, 1)"
WHOLE = "ceil_div(M, BM) * ceil_div(N, BN) - LAST"
# Each last tile is cut into as many slices as fill the slots, but each slice has at least 512 terms.
SLICES = "max(1, min(PLACES // LAST, K // 512)) if LAST else 1"
TOKEN_SCALES_AT = "ceil_div(M, BM) * BM * STAGES * BK // 2 + (LAST * SLICES * BM * ROWS if SLICES > 1 else 0)"

[cost]
when = "M > max(BM // 2, 8) and (BM >= 128 or M <= 512)"
# No slices, or enough to give each core one, two or three workgroups of the last wave, of at least four stages each.
slices = [1, "min(PLACES // LAST, STAGES // 4) if LAST else 1", "min(2 * PLACES // LAST, STAGES // 4) if LAST else 1",
          "min(3 * PLACES // LAST, STAGES // 4) if LAST else 1"]
workgroups = "WHOLE + LAST * SLICES"
# The stages of the busiest core's whole tiles and of its slices, divided by the number of both.
iterations = """(1.0 * (WHOLE // PLACES * STAGES + ceil_div(LAST * SLICES, PLACES) * 2 * ceil_div(STAGES, 2 * SLICES))
                 / ceil_div(WHOLE + LAST * SLICES, PLACES))"""
slice_bytes = "4 * BM * ROWS * LAST * SLICES if SLICES > 1 else 0"

[tune]
BM = [128, 256]
ROWS = [64, 128]
WN = [64, 128]
AHEAD = [2, 4]
# The plain numbers serve a device whose cores have not been counted.
PLACES = ["CORES", "2 * CORES", 8, 16, 32, 48, 64, 80, 96, 108, 128]
*/
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_arithmetic : require

#ifndef SOURCE // the harness defines these for the types of X and Y, and DTYPE_q8_0 or the like for the weights
#define SOURCE float
#define SOURCE_QUAD vec4
#define TARGET float
#define TARGET_QUAD vec4
#define DTYPE_q4_0
#endif

#ifndef CORES // the header defines it; this value only lets the file compile alone
#define CORES 16
#endif

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SUBGROUP_SIZE = 32; // from the device
layout(constant_id = 2) const uint CM = 16; // the shape of one multiply, from the device: CM x CK by CK x CN
layout(constant_id = 3) const uint CN = 16;
layout(constant_id = 4) const uint CK = 16;
layout(constant_id = 5) const bool WIDE_X = true;   // X is f32
layout(constant_id = 6) const bool BY_LANES = true; // false packs each fragment as an ordinary small matrix
layout(constant_id = 7) const uint BM = 256;        // a workgroup takes BM tokens and ROWS rows,
layout(constant_id = 8) const uint ROWS = 128;
layout(constant_id = 9) const uint WM = 32;         // and a subgroup WM and WN of them
layout(constant_id = 10) const uint WN = 128;
layout(constant_id = 11) const uint PASS = 0;
layout(constant_id = 12) const uint BAND = 64;    // tokens that one workgroup packs
layout(constant_id = 13) const uint AHEAD = 2;    // steps of X that are being loaded at once
layout(constant_id = 14) const uint PLACES = CORES; // workgroup slots: how many the GPU runs at once
layout(constant_id = 15) const bool ROLLED = false; // true stops the unrolling, so that lavapipe compiles faster
layout(constant_id = 20) const bool BIAS = false;
layout(constant_id = 21) const bool GATE = false;
layout(constant_id = 22) const bool RESIDUAL = false;
layout(constant_id = 23) const bool GATE_WEIGHTS = false; // the second half of the rows are then the gate's
const uint MATRICES = GATE_WEIGHTS ? 2 : 1, OUTPUTS = WN / MATRICES, BN = ROWS / MATRICES;
const uint SUBGROUPS = (BM / WM) * (ROWS / WN), THREADS = SUBGROUPS * SUBGROUP_SIZE;
const uint FIND_SCALES = 0, PACK = 1, MULTIPLY = 2, ADD_SLICES = 3, TASK = WIDE_X ? PASS : PASS + 1;
const uint TOGETHER = 4; // chunks of 8 terms that a thread loads at once while it looks for a token's scale

layout(binding = 0) readonly buffer BufferX { uvec4 X[]; };
layout(binding = 1) readonly buffer Halves { uint16_t halvesOfW[]; };
layout(binding = 1) readonly buffer Words { uint W[]; };
layout(binding = 1) readonly buffer Pairs { uvec2 pairsOfW[]; };
layout(binding = 1) readonly buffer Quads { uvec4 quadsOfW[]; };
layout(binding = 2) buffer BufferY { TARGET_QUAD Y[]; };
layout(binding = 3) readonly buffer BufferBias { vec4 bias[]; };
layout(binding = 4) readonly buffer BufferGate { vec4 gate[]; };
layout(binding = 4) readonly buffer GateHalves { uint16_t halvesOfGate[]; }; // with GATE_WEIGHTS, a matrix like W
layout(binding = 4) readonly buffer GateWords { uint wordsOfGate[]; };
layout(binding = 4) readonly buffer GatePairs { uvec2 pairsOfGate[]; };
layout(binding = 4) readonly buffer GateQuads { uvec4 quadsOfGate[]; };
layout(binding = 6) writeonly buffer Writing { uvec4 toScratch[]; }; // packed X, and then the slices' sums
layout(binding = 6) readonly buffer Reading { uvec4 scratch[]; };
layout(push_constant) uniform Problem {
    uvec3 firstGroup;                // where this dispatch starts, when a large grid is split
    uint M, N, K;                    // M tokens of K terms, and N rows of weights
    uint ldx, ldy, ldGate;           // elements from one token to the next
    uint highAt, partsAt, scalesAt;  // the word of W at which each further plane starts; the codes start at 0
    float epsilon;                   // the RMS norm's epsilon, for a rung that fuses the norm
    uint STAGES;                     // stages along K, rounded up to an even number
    uint LAST, WHOLE, SLICES;        // tiles in the last wave, tiles before it, and slices of a last tile
    uint TOKEN_SCALES_AT;            // the word of the scratch buffer at which the tokens' scales start
};

// A *piece* is 16 bytes of one row's codes, TERMS of them, with the scales that go with them.
#define READS_GATE_WEIGHTS
#include "weights.glsl"
#include "load_halves.glsl"
#include "store_quad.glsl"

// The weights are A, and the tokens are B. So a column of the sums is one token's.
#define FragmentA coopmat<float16_t, gl_ScopeSubgroup, CM, CK, gl_MatrixUseA>
#define FragmentB coopmat<float16_t, gl_ScopeSubgroup, CK, CN, gl_MatrixUseB>
#define FragmentC coopmat<float, gl_ScopeSubgroup, CM, CN, gl_MatrixUseAccumulator>
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor, BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

// A *stage* is four steps of CK terms, and a *chunk* is a uvec4 of 8 terms. In one stage a row has WIDTH chunks, which
// are decoded from ACROSS pieces. Each thread decodes PIECES pieces into CHUNKS chunks.
const uint STEPS = 4, BK = STEPS * CK, WIDTH = BK / 8, ACROSS = BK / TERMS;
const uint PIECES = ROWS * ACROSS / THREADS, CHUNKS = PIECES * TERMS / 8;

// Packed X is laid out as [BM tokens][stage][step][fragment][chunk], so a workgroup reads it in order.
const uint FRAGMENT = CN * CK / 8, PACKED_STEP = BM / CN * FRAGMENT, PACKED_STAGE = STEPS * PACKED_STEP;

// While packing, shared memory holds BAND tokens of X. While multiplying it holds two stages of weights, in buffers of
// BUFFER_CHUNKS chunks. At the end it holds a patch of PATCH outputs for each subgroup.
const uint PITCH = WIDTH + 1, BUFFER_CHUNKS = ROWS * PITCH;
const uint PATCH = OUTPUTS / CM % 2 == 0 ? 2 * CM : CM, PITCH_Y = MATRICES * PATCH / 4 + 1, PATCHES = SUBGROUPS * CN * PITCH_Y;
const uint MULTIPLY_CHUNKS = 2 * BUFFER_CHUNKS > PATCHES ? 2 * BUFFER_CHUNKS : PATCHES;
shared uvec4 tiles[TASK == PACK ? BAND * PITCH : TASK == MULTIPLY ? MULTIPLY_CHUNKS : 1];

// Returns whether a lane's share of a fragment is exactly one chunk. If so, the lane stores its cells in whatever order
// it has them, as in gemm's `packed`.
bool byLanes() {
    FragmentB b;
    return BY_LANES && FRAGMENT == SUBGROUP_SIZE && b.length() == 8;
}

uint wordOf(FragmentB b, uint w) { return packFloat2x16(f16vec2(b[2 * w], b[2 * w + 1])); }

// Packs one stage of BAND tokens in fragment order.
void packBand(uint token0, uint stage) {
    uvec4 chunks[BAND * WIDTH / THREADS];
    [[unroll]] for (uint i = 0; i < BAND * WIDTH / THREADS; i++) {
        uint at = i * THREADS + gl_LocalInvocationIndex, token = token0 + at / WIDTH;
        chunks[i] = loadX(token, stage * WIDTH + at % WIDTH, tokenScale(token));
    }
    [[unroll]] for (uint i = 0; i < BAND * WIDTH / THREADS; i++) {
        uint at = i * THREADS + gl_LocalInvocationIndex;
        tiles[at / WIDTH * PITCH + at % WIDTH] = chunks[i];
    }
    barrier();
    for (uint f = gl_SubgroupID; f < STEPS * (BAND / CN); f += SUBGROUPS) {
        uint step = f / (BAND / CN), token = f % (BAND / CN) * CN;
        uint to = (token0 / BM * STAGES + stage) * PACKED_STAGE + step * PACKED_STEP + (token0 % BM + token) / CN * FRAGMENT;
        FragmentB b;
        coopMatLoad(b, tiles, token * PITCH + step * (CK / 8), PITCH, BY_COLUMNS);
        if (byLanes()) toScratch[to + gl_SubgroupInvocationID] = uvec4(wordOf(b, 0), wordOf(b, 1), wordOf(b, 2), wordOf(b, 3));
        else coopMatStore(b, toScratch, to, CK / 8, BY_COLUMNS);
    }
}

uint ownToken, ownRow; // this subgroup's first token and row inside the tile
Piece pieces[PIECES], nextPieces[PIECES]; // the stage that is being decoded, and the one that is being loaded
uvec4 nextX[AHEAD][WM / CN];
FragmentA a[WN / CM];
FragmentC sums[WM / CN][WN / CM];

// Past an edge, a load takes the last piece or row that exists. That is harmless: X is zero there, or the sum is never
// stored.
void fetchPieces(uint row0, uint stage) {
    [[unroll]] for (uint p = 0; p < PIECES; p++) {
        uint row = (p * THREADS + gl_LocalInvocationIndex) / ACROSS;
        uint piece = min(stage * ACROSS + gl_LocalInvocationIndex % ACROSS, piecesInRow() - 1);
        // If each half of a thread's pieces belongs to one matrix, the choice between them is made when compiling.
        bool ofGate = GATE_WEIGHTS && (PIECES % 2 == 0 ? p >= PIECES / 2 : row >= BN);
        nextPieces[p] = loadPiece(ofGate, min(row0 + row % BN, N - 1) * piecesInRow() + piece);
    }
}

void takePieces() { [[unroll]] for (uint p = 0; p < PIECES; p++) pieces[p] = nextPieces[p]; }

void unpackChunk(uint bufferAt, uint n) {
    uint p = n / (TERMS / 8), chunk = n % (TERMS / 8), at = p * THREADS + gl_LocalInvocationIndex;
    uvec4 pairs;
    [[unroll]] for (uint i = 0; i < 4; i++) pairs[i] = pairOf(pieces[p], chunk, i);
    tiles[bufferAt + at / ACROSS * PITCH + at % ACROSS * (TERMS / 8) + chunk] = pairs;
}

void readA(uint j, uint bufferAt, uint step) {
    uint row = ownRow + j * CM % OUTPUTS + j * CM / OUTPUTS * BN;
    coopMatLoad(a[j], tiles, bufferAt + row * PITCH + step * (CK / 8), PITCH, BY_ROWS);
}

// `from` is where this lane's part of a packed stage starts.
void fetchX(uint from, uint step) {
    [[unroll]] for (uint i = 0; i < WM / CN; i++)
        if (byLanes()) nextX[step % AHEAD][i] = scratch[from + step * PACKED_STEP + i * FRAGMENT];
}

FragmentB fragmentB(uint from, uint step, uint i) {
    FragmentB b;
    if (byLanes()) [[unroll]] for (uint e = 0; e < 8; e++) b[e] = unpackFloat2x16(nextX[step % AHEAD][i][e / 2])[e % 2];
    else coopMatLoad(b, scratch, from + step * PACKED_STEP + i * FRAGMENT, CK / 8, BY_COLUMNS);
    return b;
}

// Multiplies the stage in the buffer that starts at `bufferAt`. Between its steps, the next stage is decoded into the
// other buffer, and the stage after that is requested.
void addStage(uint row0, uint stage, uint bufferAt, uint from, uint later) {
    takePieces();
    fetchPieces(row0, stage + 2);
    [[unroll]] for (uint step = 0; step < STEPS; step += ROLLED ? min(K, 1) : 1) {
        uint wanted = step + AHEAD - 1;
        bool last = step + 1 == STEPS;
        fetchX(wanted < STEPS ? from : later, wanted % STEPS);
        [[unroll]] for (uint n = 0; n < CHUNKS; n++)
            if (n * STEPS / CHUNKS == step) unpackChunk(BUFFER_CHUNKS - bufferAt, n);
        if (last) barrier(); // the other buffer is complete, and no thread reads this one any more
        [[unroll]] for (uint j = 0; j < WN / CM; j++) {
            [[unroll]] for (uint turn = 0; turn < WM / CN; turn++) {
                uint i = j % 2 == 0 ? turn : WM / CN - 1 - turn; // each multiply shares an operand with the one before
                sums[i][j] = coopMatMulAdd(a[j], fragmentB(from, step, i), sums[i][j]);
            }
            readA(j, last ? BUFFER_CHUNKS - bufferAt : bufferAt, (step + 1) % STEPS); // reloaded right after its last use
        }
    }
}

// Adds the stages from `first` up to, but not including, `end`.
void addTerms(uint token0, uint row0, uint first, uint end) {
    uint from = (token0 / BM * STAGES + first) * PACKED_STAGE + ownToken / CN * FRAGMENT;
    if (byLanes()) from += gl_SubgroupInvocationID;
    fetchPieces(row0, first);
    [[unroll]] for (uint step = 0; step + 1 < AHEAD; step++) fetchX(from, step);
    takePieces();
    fetchPieces(row0, first + 1);
    [[unroll]] for (uint n = 0; n < CHUNKS; n++) unpackChunk(0, n);
    barrier();
    [[unroll]] for (uint j = 0; j < WN / CM; j++) readA(j, 0, 0);
    [[dont_unroll]] for (uint stage = first; stage < end; stage += 2) {
        uint later = stage + 2 < end ? from + 2 * PACKED_STAGE : from;
        addStage(row0, stage, 0, from, from + PACKED_STAGE);
        addStage(row0, stage + 1, BUFFER_CHUNKS, from + PACKED_STAGE, later);
        from = later;
    }
    barrier();
}

// cornerOf returns a tile's first token and row. Tiles are numbered along the tokens first, so workgroups that share
// weights run together.
uint tilesAlongM() { return (M + BM - 1) / BM; }
uvec2 cornerOf(uint tile) { return uvec2(tile % tilesAlongM() * BM, tile / tilesAlongM() * BN); }

// The slices' sums follow packed X, laid out as [slice][tile of the last wave][token][row]. `share` is the index of the
// first two together.
uint sumsAt(uint share, uint token, uint row) {
    return tilesAlongM() * STAGES * PACKED_STAGE + (share * BM + token) * (ROWS / 4) + row / 4;
}

// A fragment can only be stored whole, and the hardware does that one cell at a time. So the sums go to shared memory
// first, from where each lane stores four neighbouring cells at once.
void storeSums(uvec2 corner, bool sliced, uint share) {
    uint base = gl_SubgroupID * CN * PITCH_Y;
    [[unroll]] for (uint i = 0; i < WM / CN; i++)
        [[unroll]] for (uint row0 = 0; row0 < OUTPUTS; row0 += PATCH) {
            [[unroll]] for (uint part = 0; part < MATRICES * PATCH; part += CM)
                coopMatStore(sums[i][(part / PATCH * OUTPUTS + row0 + part % PATCH) / CM], tiles, base + part / 4, PITCH_Y, BY_COLUMNS);
            subgroupBarrier();
            [[unroll]] for (uint first = 0; first < CN * PATCH / 4; first += SUBGROUP_SIZE) {
                uint q = first + gl_SubgroupInvocationID, at = base + q / (PATCH / 4) * PITCH_Y + q % (PATCH / 4);
                uint token = ownToken + i * CN + q / (PATCH / 4), row = ownRow + row0 + q % (PATCH / 4) * 4;
                uvec4 cells = tiles[at], gates = GATE_WEIGHTS ? tiles[at + PATCH / 4] : uvec4(0);
                if (sliced) {
                    toScratch[sumsAt(share, token, row)] = cells;
                    if (GATE_WEIGHTS) toScratch[sumsAt(share, token, BN + row)] = gates;
                } else {
                    float scale = tokenScale(corner.x + token);
                    store(corner.x + token, corner.y + row, scale * uintBitsToFloat(cells), scale * uintBitsToFloat(gates));
                }
            }
            subgroupBarrier();
        }
}

// Multiplies a whole tile, or one slice of a tile in the last wave.
void multiply(uint group) {
    bool sliced = SLICES > 1 && group >= WHOLE;
    uint share = group - WHOLE, slice = sliced ? share / LAST : 0, slices = sliced ? SLICES : 1;
    uvec2 corner = cornerOf(sliced ? WHOLE + share % LAST : group);
    ownToken = gl_SubgroupID % (BM / WM) * WM;
    ownRow = gl_SubgroupID / (BM / WM) * OUTPUTS;
    [[unroll]] for (uint i = 0; i < WM / CN; i++)
        [[unroll]] for (uint j = 0; j < WN / CM; j++) sums[i][j] = FragmentC(0);
    if (K > 0) addTerms(corner.x, corner.y, STAGES / 2 * slice / slices * 2, STAGES / 2 * (slice + 1) / slices * 2);
    storeSums(corner, sliced, share);
}

// Adds up the slices for four cells of a tile in the last wave.
void addSlices(uint tile, uint quad) {
    uint token = quad / (BN / 4), row = quad % (BN / 4) * 4;
    if (token >= BM) return;
    vec4 cells = vec4(0), gates = vec4(0);
    for (uint share = tile; share < LAST * SLICES; share += LAST) {
        cells += uintBitsToFloat(scratch[sumsAt(share, token, row)]);
        if (GATE_WEIGHTS) gates += uintBitsToFloat(scratch[sumsAt(share, token, BN + row)]);
    }
    uvec2 corner = cornerOf(WHOLE + tile);
    float scale = tokenScale(corner.x + token);
    store(corner.x + token, corner.y + row, scale * cells, scale * gates);
}

void main() {
    uvec3 group = firstGroup + gl_WorkGroupID;
    if (TASK == FIND_SCALES) findTokenScale(group.y);
    if (TASK == PACK) packBand(group.y * BAND, group.x);
    if (TASK == MULTIPLY) multiply(group.x);
    if (TASK == ADD_SLICES) addSlices(group.y, group.x * THREADS + gl_LocalInvocationIndex);
}
