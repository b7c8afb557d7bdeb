#version 460
// `flash` was limited by multiply-adds, so here both products run on the matrix units. But a softmax works on rows, and
// Vulkan does not say which thread holds which cell of a fragment. The shader finds out by loading a fragment in which
// each cell holds its own index. Even so, finding a row's maximum is slow. So the running maximum is raised only when
// some score exceeds it by HEADROOM, which each thread can test alone, and the rows' totals come from a product with a
// matrix of ones. The cost is precision: the softmax's weights are rounded to 16 bits.
/* toml
op = "attention"
summary = "Both products on the matrix units, with the softmax in their registers"
parent = "attention/flash"
types = ["f16", "bf16"]
workgroup = ["THREADS"]
tile = ["BM"]
constraints = ["CK % CN == 0", "CN % 8 == 0", "CM * CN <= 256", "BM % WM == 0", "WM % CM == 0", "BN % CK == 0",
               "BN % CM == 0", "WM * BN <= 64 * SUBGROUP_SIZE", "WM <= 2 * CM", "HEADROOM <= 15", "STRIPE > 0",
               "0 < WD <= 1024",
               "CM * CN % SUBGROUP_SIZE == 0", "SUM_CELLS * SUBGROUP_SIZE == CM * CN"] # no two lanes hold the same cell
fallbacks = [{ BM = 32, BN = 16, WM = 8, ROLLED = 1 }, { BN = 32 }, { BM = 64, BN = 16 }]
leaner = [{ BN = 32 }, { BM = 64, BN = 16 }, { BN = 16, DIRECT = 0 },
          # Arc B has registers for 64 columns, and Arc A for 32. Larger heads leave shared memory for fewer queries.
          { SUBGROUP_SIZE = 16, BM = 128, BN = 16, WM = 8, WD = 64, LEAN = 1, DIRECT = 0 },
          { SUBGROUP_SIZE = 16, BM = 64, BN = 16, WM = 8, WD = 64, LEAN = 1, DIRECT = 0 },
          { SUBGROUP_SIZE = 16, BM = 32, BN = 16, WM = 8, WD = 64, LEAN = 1, DIRECT = 0 },
          { SUBGROUP_SIZE = 8, BM = 64, BN = 16, WM = 8, WD = 32, LEAN = 1, DIRECT = 0 },
          { SUBGROUP_SIZE = 8, BM = 32, BN = 16, WM = 8, WD = 32, LEAN = 1, DIRECT = 0 },
          { SUBGROUP_SIZE = 8, BM = 16, BN = 16, WM = 8, WD = 32, LEAN = 1, DIRECT = 0 }]
# An estimate of one thread's loop iterations, for lavapipe's limit.
depth = "N * (CM + 1) // (2 * BN)"
auto = "True"
priority = 20
variants = [{}, { BN = 32 }]
defines = { LENGTHS = "${LENGTHS}" } # 1 if the problem has lengths, which are then at binding 6

[constants]
DIM = "D"

[cost]
when = "M * GROUP > 8 and (D <= 128 or BN <= 32)" # larger heads leave room for only 32 keys in shared memory
workgroups = "HEADS * ceil_div(M, BM)"
# An iteration here is 16 elements of one tile's rows. With `causal`, the workgroup with the most keys decides the time,
# unless there are enough workgroups to even that out.
iterations = "ceil_div(N - min(M, N) // 2 if CAUSAL and HEADS * M >= 2 * BM * CORES else N, BN) * ceil_div(D, 16)"

[tune]
BM = [64, 128, 192, 256]
BN = [32, 48, 64, 80, 96, 128]
WM = [16, 32]
STRIPE = [1, 4, 8, 16]
*/
#extension GL_EXT_bfloat16 : enable
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require

#ifndef INPUT // the harness defines it for --dtype
#define INPUT float16_t
#endif

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SUBGROUP_SIZE = 32; // from the device
const uint BOOLEAN = 1, ADDED = 2;
layout(constant_id = 2) const bool CAUSAL = false;
layout(constant_id = 3) const uint MASK = 0;
layout(constant_id = 4) const uint CM = 16; // the shape of one multiply, from the device: CM x CK by CK x CN
layout(constant_id = 5) const uint CN = 16;
layout(constant_id = 6) const uint CK = 16;
layout(constant_id = 7) const uint BM = 128; // a workgroup takes BM queries and BN keys at a time,
layout(constant_id = 8) const uint BN = 80;
layout(constant_id = 9) const uint WM = 16;  // and a subgroup WM of the queries
layout(constant_id = 10) const uint DIM = 128;     // the head size
layout(constant_id = 11) const uint HEADROOM = 8;  // an undivided softmax weight may reach 2 to this power
layout(constant_id = 12) const bool DIRECT = true; // false sends the weights through shared memory on any device
layout(constant_id = 13) const bool ROLLED = false; // true keeps the loops over the head size as loops
layout(constant_id = 14) const uint STRIPE = 8;     // heads that run together
layout(constant_id = 15) const uint WD = 1024;      // the most columns of Q and of O that one subgroup takes
layout(constant_id = 16) const bool LEAN = false;   // true saves registers, and takes more shared memory

// WD and LEAN are for GPUs with few registers, such as Intel's. With LEAN, the queries stay in shared memory, no tile
// is fetched ahead, and V is transposed on its way in. With a small WD, SHARERS subgroups take the same queries, and
// each takes its own share of the columns, which is STEPS left operands wide. The cost is that each does the softmax.
const uint SHARERS = (DIM + WD - 1) / WD, STEPS = (DIM + SHARERS * CK - 1) / (SHARERS * CK);
const uint SUBGROUPS = BM / WM * SHARERS, THREADS = SUBGROUPS * SUBGROUP_SIZE;
const uint CELLS = CM * CN / SUBGROUP_SIZE; // each thread's share of a result fragment
const uint PARTS = CK / CN, SPANS = STEPS * PARTS; // result fragments in one left operand, and in a subgroup's row of O

// A chunk is a uvec4 of 8 elements. A row has STORED of them in global memory, and WIDTH in a tile.
const uint STORED = (DIM + 7) / 8, WIDTH = SHARERS * STEPS * CK / 8, PITCH = WIDTH + 1 - WIDTH % 2;
const uint CHUNKS = (BN * WIDTH + THREADS - 1) / THREADS; // how many one thread copies

layout(binding = 0) readonly buffer BufferQ { uvec4 Q[]; };
layout(binding = 1) readonly buffer BufferK { uvec4 K[]; };
layout(binding = 2) readonly buffer BufferV { uvec4 V[]; };
layout(binding = 3) writeonly buffer BufferO { INPUT O[]; };
layout(binding = 3) writeonly buffer BufferWideO { uvec4 wideO[]; };
layout(binding = 4) readonly buffer BufferMask { uint mask[]; }; // a word is four one-byte booleans, or a float
layout(push_constant) uniform Problem {
    uvec3 firstGroup;                  // where this dispatch starts, when a large grid is split
    uint M, N, D;                      // each head has M queries and N keys, of D numbers
    uint ld;                           // elements from one row of Q, K, V or O to the next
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

#define FragmentA coopmat<INPUT, gl_ScopeSubgroup, CM, CK, gl_MatrixUseA>
#define FragmentB coopmat<INPUT, gl_ScopeSubgroup, CK, CN, gl_MatrixUseB>
#define FragmentC coopmat<float, gl_ScopeSubgroup, CM, CN, gl_MatrixUseAccumulator>
#define EACH_CELL(e) [[unroll]] for (uint e = 0; e < CELLS; e++)
#define EACH_SCORE(i, j, e) \
    [[unroll]] for (uint i = 0; i < WM / CM; i++) [[unroll]] for (uint j = 0; j < BN / CN; j++) EACH_CELL(e)
// lavapipe takes minutes to compile these loops if they are unrolled. With ROLLED the increment is min(D, 1), which the
// compiler cannot tell is 1, so the loops stay loops.
#define EACH_STEP(step) [[unroll]] for (uint step = 0; step < STEPS; step += ROLLED ? min(D, 1) : 1)
#define EACH_SPAN(span) [[unroll]] for (uint span = 0; span < SPANS; span += ROLLED ? min(D, 1) : 1)
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor, BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

const uint TILE_K = 0, TILE_V = BN * PITCH, TILE_Q = 2 * BN * PITCH;
shared uvec4 tiles[TILE_Q + (LEAN ? BM * PITCH : 0)];
// `numbers` holds the index of each cell of a fragment, and after those the partial scores that sharers add up.
const uint PARTIAL_SCORES = CM * CN;
shared float numbers[PARTIAL_SCORES + (SHARERS > 1 ? SUBGROUPS * WM * BN : 0)];
shared INPUT patches[SUBGROUPS * CM * CK];

// HIDDEN is minus infinity, the score of a key that is masked out. A running maximum starts at the lowest finite float
// instead, so that a score minus the maximum is never infinity minus infinity.
const float LOWEST = -3.4028234e38;
#define HIDDEN uintBitsToFloat(0xff800000u)

// Return where this subgroup's queries start among the workgroup's, and the chunk at which its columns start.
uint ownRow() { return gl_SubgroupID / SHARERS * WM; }
uint ownChunk() { return gl_SubgroupID % SHARERS * STEPS * (CK / 8); }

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

// Scores are multiplied by log2(e), so that exp2 can replace exp. An added mask could overflow if it were multiplied
// too, so with such a mask `doublings` converts the differences between scores instead.
#define LOG2_E 1.44269504
float scoreFactor() { return MASK == ADDED ? scale : scale * LOG2_E; }
float doublings(float difference) { return MASK == ADDED ? difference * LOG2_E : difference; }

// The next two tiles wait in these registers between global and shared memory. Past an edge a load takes the last row
// or chunk that exists, so that no load waits for a test.
uvec4 next[2][CHUNKS];

uint indexOf(uint i, uint first, uint row0, uint rows) {
    uint chunk = i * THREADS + gl_LocalInvocationIndex;
    return (first + min(row0 + chunk / WIDTH, rows - 1)) * STORED + min(chunk % WIDTH, STORED - 1);
}

void fetchQueries(uint head, uint query0) {
    [[unroll]] for (uint i = 0; i < CHUNKS; i++) next[0][i] = Q[indexOf(i, head * M, query0, M)];
    [[unroll]] for (uint i = 0; i < CHUNKS; i++) next[1][i] = Q[indexOf(i, head * M, query0 + BN, M)];
}

void fetchKeys(uint head, uint key0) {
    [[unroll]] for (uint i = 0; i < CHUNKS; i++) next[0][i] = K[indexOf(i, head / sharing * N, key0, keyCount)];
    [[unroll]] for (uint i = 0; i < CHUNKS; i++) next[1][i] = V[indexOf(i, head / sharing * N, key0, keyCount)];
}

void stageTiles() {
    barrier(); // nobody reads the old tiles any more
    [[unroll]] for (uint tile = 0; tile < 2; tile++)
        [[unroll]] for (uint i = 0; i < CHUNKS; i++) {
            uint chunk = i * THREADS + gl_LocalInvocationIndex, row = chunk / WIDTH, column = chunk % WIDTH;
            uvec4 values = STORED == WIDTH || column < STORED ? next[tile][i] : uvec4(0);
            if ((i + 1) * THREADS <= BN * WIDTH || row < BN) tiles[(tile * BN + row) * PITCH + column] = values;
        }
}

// With LEAN, the next three functions fill the tiles instead, one chunk at a time.
void copyQueries(uint head, uint query0) {
    for (uint i = 0; i * THREADS < BM * WIDTH; i++) {
        uint chunk = i * THREADS + gl_LocalInvocationIndex, row = chunk / WIDTH, column = chunk % WIDTH;
        if (row >= BM) break;
        tiles[TILE_Q + row * PITCH + column] = column < STORED ? Q[indexOf(i, head * M, query0, M)] : uvec4(0);
    }
    barrier();
}

// Returns a chunk of a tile of V in which each square of CK x CK is transposed, so that the chunk is one column of 8
// keys. An Intel GPU loads a fragment of that in whole chunks. Otherwise it loads each element from its own address,
// and keeps all those addresses in registers.
uvec4 transposedValues(uint first, uint key0, uint row, uint column) {
    uint key = key0 + row / CK * CK + column * 8 % CK, d = min(column * 8 / CK * CK + row % CK, DIM - 1);
    uvec4 values = uvec4(0);
    [[unroll]] for (uint e = 0; e < 8; e++) {
        uint pair = V[(first + min(key + e, keyCount - 1)) * STORED + d / 8][d % 8 / 2];
        values[e / 2] |= ((pair >> (d % 2 * 16)) & 0xffff) << (e % 2 * 16);
    }
    return values;
}

void copyKeys(uint head, uint key0) {
    uint first = head / sharing * N;
    barrier(); // nobody reads the old tiles any more
    [[dont_unroll]] for (uint i = 0; i < CHUNKS; i++) {
        uint chunk = i * THREADS + gl_LocalInvocationIndex, row = chunk / WIDTH, column = chunk % WIDTH;
        if (row >= BN) break;
        tiles[TILE_K + row * PITCH + column] = column < STORED ? K[indexOf(i, first, key0, keyCount)] : uvec4(0);
        tiles[TILE_V + row * PITCH + column] = transposedValues(first, key0, row, column);
    }
}

// This thread's cells of each fragment. Each cell of `peak` and `total` holds the value for its row. They are
// plain numbers, since NVIDIA's compiler moves an array of fragments out of registers once a cell of it is used.
float scores[WM / CM][BN / CN][CELLS], peak[WM / CM][CELLS], total[WM / CM][CELLS], sums[WM / CM][SPANS][CELLS];
FragmentA queries[WM / CM][STEPS];

// Adds the product of two fragments to an array of this thread's cells.
#define MULTIPLY_ADD(a, b, cells) { \
    FragmentC fragment = FragmentC(0); \
    EACH_CELL(e) fragment[e] = cells[e]; \
    fragment = coopMatMulAdd(a, b, fragment); \
    EACH_CELL(e) cells[e] = fragment[e]; \
}

// Returns a fragment in which each cell holds its own index, row * CN + column. With LEAN the indices are stored by
// columns, so that an Intel thread, which holds one column, needs only one address for them.
FragmentC places() {
    FragmentC fragment;
    if (LEAN) coopMatLoad(fragment, numbers, 0, CM, BY_COLUMNS);
    else coopMatLoad(fragment, numbers, 0, CN, BY_ROWS);
    return fragment;
}

// Converts a result fragment into a part of the left operand of the next product. The operand is complete after the
// last of its PARTS. If both kinds of fragment have the same layout, each thread converts its own cells; otherwise they
// go through shared memory.
FragmentA asOperand(FragmentC cells, uint part, bool sameLayout) {
    FragmentA operand;
    if (sameLayout) {
        EACH_CELL(e) operand[e] = INPUT(cells[e]);
    } else {
        FragmentC place = places();
        EACH_CELL(e) {
            uint cell = uint(place[e]), at = PARTS == 1 ? cell : cell / CN * CK + part * CN + cell % CN;
            patches[gl_SubgroupID * CM * CK + at] = INPUT(cells[e]);
        }
        subgroupBarrier();
        if (part + 1 == PARTS) coopMatLoad(operand, patches, gl_SubgroupID * CM * CK, CK, BY_ROWS);
        subgroupBarrier();
    }
    return operand;
}

// Returns whether each thread holds the same cells of a result fragment as of a left operand.
bool layoutsAgree() {
    FragmentC place = places();
    FragmentA moved = asOperand(place, 0, false);
    if (moved.length() != CELLS) return false;
    bool same = true;
    EACH_CELL(e) same = same && float(moved[e]) == place[e];
    return subgroupAll(same);
}

// Loads one fragment of queries, whose rows start at this chunk of the shared tiles.
void loadQueries(uint i, uint step, uint start) {
    coopMatLoad(queries[i][step], tiles, start + ownChunk() + step * (CK / 8), PITCH, BY_ROWS);
}

// Loads the queries through both shared tiles into registers, where they stay. It also requests the first keys.
void readQueries(uint head, uint query0) {
    [[unroll]] for (uint first = 0; first < BM; first += 2 * BN) {
        fetchQueries(head, query0 + first);
        stageTiles();
        if (first + 2 * BN >= BM && keyCount > 0) fetchKeys(head, 0);
        barrier();
        [[unroll]] for (uint i = 0; i < WM / CM; i++) {
            uint row = ownRow() + i * CM - first;
            if (row < 2 * BN) EACH_STEP(step) loadQueries(i, step, row * PITCH);
        }
    }
}

// Returns where a subgroup leaves this thread's cell of a fragment of scores.
uint partialScoreAt(uint subgroup, uint i, uint j, uint e) {
    return PARTIAL_SCORES + (subgroup * WM + i * CM) * BN + j * CM * CN + gl_SubgroupInvocationID * CELLS + e;
}

// Each sharer has summed over its own columns only. This gives all of them the whole scores.
void addPartialScores() {
    EACH_SCORE(i, j, e) numbers[partialScoreAt(gl_SubgroupID, i, j, e)] = scores[i][j][e];
    barrier();
    EACH_SCORE(i, j, e) scores[i][j][e] = 0;
    uint first = gl_SubgroupID / SHARERS * SHARERS;
    [[unroll]] for (uint sharer = 0; sharer < SHARERS; sharer++)
        EACH_SCORE(i, j, e) scores[i][j][e] += numbers[partialScoreAt(first + sharer, i, j, e)];
}

void findScores() {
    EACH_SCORE(i, j, e) scores[i][j][e] = 0;
    EACH_STEP(step) {
        if (LEAN)
            [[unroll]] for (uint i = 0; i < WM / CM; i++) loadQueries(i, step, TILE_Q + (ownRow() + i * CM) * PITCH);
        [[unroll]] for (uint j = 0; j < BN / CN; j++) {
            FragmentB keys;
            coopMatLoad(keys, tiles, TILE_K + j * CN * PITCH + ownChunk() + step * (CK / 8), PITCH, BY_COLUMNS);
            [[unroll]] for (uint i = 0; i < WM / CM; i++) MULTIPLY_ADD(queries[i][step], keys, scores[i][j])
        }
    }
    if (SHARERS > 1) addPartialScores();
    EACH_SCORE(i, j, e) {
        precise float score = scoreFactor() * scores[i][j][e]; // rounded once, for the maximum and for exp2
        scores[i][j][e] = score;
    }
}

void maskScores(uint head, uint query0, uint key0) {
    FragmentC place = places();
    EACH_SCORE(i, j, e) {
        uint query = query0 + i * CM + uint(place[e]) / CN, key = key0 + j * CN + uint(place[e]) % CN;
        scores[i][j][e] = masked(scores[i][j][e], head, query, key);
    }
}

// Gives each cell the maximum of its row.
float highest[CELLS];
void spreadHighest() {
    FragmentC place = places();
    [[unroll]] for (uint row = 0; row < CM; row++) {
        float ofRow = LOWEST;
        EACH_CELL(e) if (uint(place[e]) / CN == row) ofRow = max(ofRow, highest[e]);
        [[unroll]] for (uint apart = 1; apart < SUBGROUP_SIZE; apart *= 2)
            ofRow = max(ofRow, subgroupShuffleXor(ofRow, apart));
        EACH_CELL(e) if (uint(place[e]) / CN == row) highest[e] = ofRow;
    }
}

// If any score is too far above its row's peak, raises all peaks, and scales down what has been summed.
void checkPeaks(uint i) {
    float rise = 0;
    EACH_CELL(e) {
        highest[e] = peak[i][e];
        [[unroll]] for (uint j = 0; j < BN / CN; j++) highest[e] = max(highest[e], scores[i][j][e]);
        rise = max(rise, highest[e] - peak[i][e]);
    }
    if (subgroupAny(doublings(rise) > HEADROOM)) {
        spreadHighest();
        float shrink[CELLS];
        EACH_CELL(e) {
            shrink[e] = exp2(doublings(peak[i][e] - highest[e]));
            peak[i][e] = highest[e];
            total[i][e] *= shrink[e];
        }
        EACH_SPAN(span) EACH_CELL(e) sums[i][span][e] *= shrink[e];
    }
}

// Returns one fragment of V. With LEAN, it is CN rows of a transposed square.
FragmentB loadValues(uint j, uint span) {
    FragmentB values;
    uint start = TILE_V + j * CK * PITCH + ownChunk(), square = start + span / PARTS * (CK / 8);
    if (LEAN) coopMatLoad(values, tiles, square + span % PARTS * CN * PITCH, PITCH, BY_COLUMNS);
    else coopMatLoad(values, tiles, start + span * (CN / 8), PITCH, BY_ROWS);
    return values;
}

void addValues(bool sameLayout) {
    [[unroll]] for (uint j = 0; j < BN / CK; j++) {
        FragmentA weights[WM / CM];
        [[unroll]] for (uint i = 0; i < WM / CM; i++) {
            [[unroll]] for (uint part = 0; part < PARTS; part++) {
                FragmentC cells = FragmentC(0);
                EACH_CELL(e) cells[e] = exp2(doublings(scores[i][j * PARTS + part][e] - peak[i][e]));
                weights[i] = asOperand(cells, part, sameLayout);
            }
            MULTIPLY_ADD(weights[i], FragmentB(1), total[i])
        }
        EACH_SPAN(span) {
            FragmentB values = loadValues(j, span);
            [[unroll]] for (uint i = 0; i < WM / CM; i++) MULTIPLY_ADD(weights[i], values, sums[i][span])
        }
    }
}

void addKeys(uint head, uint query0, uint first, uint end, bool masks, bool sameLayout) {
    [[dont_unroll]] for (uint key0 = first; key0 < end; key0 += BN) {
        if (LEAN) copyKeys(head, key0);
        else stageTiles();
        barrier();
        findScores();
        if (!LEAN) fetchKeys(head, key0 + BN);
        if (masks) maskScores(head, query0, key0);
        [[unroll]] for (uint i = 0; i < WM / CM; i++) checkPeaks(i);
        addValues(sameLayout);
    }
}

// Stores one row of fragments in whole chunks, by way of the shared tiles, which the main loop no longer needs.
void storeChunks(uint i, uint head, uint query0) {
    uint base = gl_SubgroupID * CM * PITCH;
    barrier();
    EACH_SPAN(span) {
        FragmentC cells = FragmentC(0);
        EACH_CELL(e) cells[e] = sums[i][span][e] * total[i][e];
        coopMatStore(asOperand(cells, 0, true), tiles, base + span * (CN / 8), PITCH, BY_ROWS);
    }
    subgroupBarrier();
    [[unroll]] for (uint first = 0; first < CM * STORED; first += SUBGROUP_SIZE) {
        uint chunk = first + gl_SubgroupInvocationID, row = chunk / STORED, column = chunk % STORED;
        uint query = query0 + i * CM + row;
        if (row < CM && query < M) wideO[(head * M + query) * STORED + column] = tiles[base + row * PITCH + column];
    }
}

// A total is at least 1, unless the query sees no key.
void storeSums(uint head, uint query0, bool sameLayout) {
    FragmentC place = places();
    [[unroll]] for (uint i = 0; i < WM / CM; i++) {
        EACH_CELL(e) total[i][e] = 1 / max(total[i][e], 1);
        if (sameLayout && SHARERS == 1 && DIM % 8 == 0 && SUBGROUPS * CM <= 2 * BN) {
            storeChunks(i, head, query0);
            continue;
        }
        EACH_SPAN(span) EACH_CELL(e) {
            uint query = query0 + i * CM + uint(place[e]) / CN, d0 = ownChunk() * 8 + span * CN;
            uint d = d0 + uint(place[e]) % CN;
            if (query < M && (d0 + CN <= DIM || d < DIM))
                O[(head * M + query) * ld + d] = INPUT(sums[i][span][e] * total[i][e]);
        }
    }
}

// Returns the queries and the head for this workgroup. Workgroups start in the order of their numbers. Late queries see
// the most keys, so within each stripe of heads they start first, and the quicker ones fill the gaps at the end.
uvec3 stripedGroup() {
    uvec3 id = gl_WorkGroupID;
    uint spare = gl_NumWorkGroups.z % STRIPE; // a short stripe goes first
    uint top = id.z < spare ? 0 : id.z - (id.z - spare) % STRIPE, count = id.z < spare ? spare : STRIPE;
    uint turn = (id.z - top) * gl_NumWorkGroups.x + id.x;
    return uvec3((M - 1) / BM - (firstGroup.x + turn / count), 0, firstGroup.z + top + turn % count);
}

void main() {
    uvec3 group = stripedGroup();
#if LENGTHS
    keyCount = clamp(lengths[group.z / heads], 0, int(N));
#endif
    uint head = group.z, query0 = group.x * BM, own0 = query0 + ownRow();
    for (uint cell = gl_LocalInvocationIndex; cell < CM * CN; cell += THREADS)
        numbers[LEAN ? cell % CN * CM + cell / CN : cell] = cell;
    if (LEAN) copyQueries(head, query0);
    else readQueries(head, query0);
    if (places().length() != CELLS) return; // never, since the header's constraint on SUM_CELLS refuses such a device
    [[unroll]] for (uint i = 0; i < WM / CM; i++) {
        EACH_CELL(e) peak[i][e] = LOWEST;
        EACH_CELL(e) total[i][e] = 0;
        EACH_SPAN(span) EACH_CELL(e) sums[i][span][e] = 0;
    }

    // The tiles that every query sees whole get a loop of their own, compiled without any test.
    uint whole = MASK == 0 ? keysSeen(query0) / BN * BN : 0, end = keysSeen(query0 + BM - 1);
    bool sameLayout = DIRECT && PARTS == 1 && layoutsAgree();
    if (!sameLayout) whole = 0;
    if (DIRECT && PARTS == 1 && MASK == 0) addKeys(head, own0, 0, whole, false, true);
    addKeys(head, own0, whole, end, true, sameLayout);
    storeSums(head, own0, sameLayout);
}
