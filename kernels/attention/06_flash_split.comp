#version 460
// `flash_coopmat` has two limits. It gives each tile of one head's queries to a workgroup, so with few queries most of
// each tile is empty and most cores are idle. So here the query heads that share a key head fill a tile together, and
// the keys are cut into *slices* that run side by side until the GPU is full. A *row* is one query of one query head.
// The cost of slices is a second pass, which merges them.
//
// With many queries, it is limited by its reads of shared memory, since each fragment of K or V serves only 16 rows.
// Here a subgroup may take 32 rows. The cost is that it needs every register, so it keeps less state for each row.
/* toml
op = "attention"
summary = "Matrix units for any shape: grouped heads share a tile, and the keys may be split between workgroups"
parent = "attention/flash_coopmat"
types = ["f16", "bf16"]
workgroup = ["THREADS"]
tile = ["BM"]
passes = "min(SLICES, 2)"
# The second pass has a thread for every four cells of O, or a team of threads if the slices are many.
grid = ["ceil_div(GROUP * M * QUADS * (TEAM if SLICES > AT_ONCE else 1), THREADS) if PASS else ceil_div(GROUP * M, BM)",
        "1 if PASS else SLICES", "HEADS // GROUP"]
# For each row of O and each slice: its sums in quads of 16 bytes, then a quad for its peak and its total.
scratch = "16 * HEADS * M * SLICES * SLICE_PITCH if SLICES > 1 else 0"
constraints = ["CK % CN == 0", "CN % 8 == 0", "CM * CK <= 256", "BM % WM == 0", "WM % CM == 0", "BN % CK == 0",
               "WM * BN <= 64 * SUBGROUP_SIZE", "WM <= 2 * CM", "SHARED_STEPS <= STEPS", "HEADROOM <= 15", "STRIPE > 0",
               "0 < SLICES <= 1024", "0 < AT_ONCE <= 16", "SUBGROUP_SIZE % TEAM == 0",
               "GROUP <= BM or not ROPE", # only one workgroup may hold the newest key, since it stores it
               "WM <= 16 or ROW_RUN > 1", # otherwise the peaks and totals take too many registers
               "ROW_RUN == 0 or CN == CK", # `asOperand` then converts one fragment at a time
               "ROLLED or SUBGROUP_SIZE >= 16", # narrow subgroups leave each lane too many cells
               "CM * CN % SUBGROUP_SIZE == 0", "SUM_CELLS * SUBGROUP_SIZE == CM * CN"] # no two lanes hold the same cell
fallbacks = [{ WM = 16, BM = 128, BN = 32, SHARED_STEPS = 0 }, { WM = 16, BM = 64, BN = 16, SHARED_STEPS = 0 },
             { WM = 8, BM = 32, BN = 16, SHARED_STEPS = 0, DEEP = 0, ROLLED = 1 }]
leaner = [{ WM = 16, BM = 128, BN = 32, DEEP = 0 }, { WM = 16, BM = 128, BN = 16, DEEP = 0 },
          { SUBGROUP_SIZE = 32, WM = 8, BM = 64, BN = 16, DEEP = 0 },
          { SUBGROUP_SIZE = 16, WM = 8, BM = 64, BN = 16, DEEP = 0 }]
# An estimate of one thread's loop iterations, for lavapipe's limit.
depth = "N * (CM + 1) // (2 * BN * SLICES)"
# Without a cost model, `decode` gets problems with up to 4 rows for each key head, or with up to 16 rows and 1024 keys.
# It is usually the faster rung on those, though not with 4 rows on one long cache. Intel's fragments have 8 rows, and
# its threads have too few registers for this rung.
auto = "CM >= 16 and (GROUP * M > 16 or (GROUP * M > 4 and N > 1024))"
priority = 40
variants = [
    { BM = 128, WM = 32, BN = 48, DEEP = 1, SHARED_STEPS = 0 },
    { BM = 128, WM = 32, BN = 32, DEEP = 1, SHARED_STEPS = 0 },
    { BM = 256, WM = 32, BN = 32, DEEP = 0, SHARED_STEPS = 2 },
    { BM = 256, WM = 32, BN = 32, DEEP = 1, SHARED_STEPS = 0 },
    { BM = 128, WM = 16, BN = 64, DEEP = 1, SHARED_STEPS = 0 },
    { BM = 128, WM = 16, BN = 32, DEEP = 1, SHARED_STEPS = 0 },
    { BM = 128, WM = 16, BN = 32, DEEP = 0, SHARED_STEPS = 2 },
    { BM = 64, WM = 16, BN = 32, DEEP = 1, SHARED_STEPS = 0 },
    { BM = 64, WM = 16, BN = 16, DEEP = 1, SHARED_STEPS = 2 },
    { BM = 32, WM = 16, BN = 32, DEEP = 1, SHARED_STEPS = 0 },
    { BM = 32, WM = 16, BN = 16, DEEP = 1, SHARED_STEPS = 0 },
]
defines = { LENGTHS = "${LENGTHS}", ROPE = "${ROPE}" } # macros, since each of these options adds a binding

# A lane keeps WM * (1.5 * D + BN) / 32 registers of sums, queries and scores, and may have 255 on NVIDIA's GPUs. There
# two workgroups share a core only if each has at most about 24 KiB of shared memory. They then drift apart, so that the
# softmax of one overlaps the products of the other.
[parameters]
# 32 rows for a subgroup need heads of at most 128, and nearly 256 rows for each core. With few keys they do not pay,
# since starting and ending such a subgroup takes longer.
WM = "32 if D <= 128 and GROUP * M >= 256 and HEADS * M >= 240 * CORES and N > 256 else 16"
BM = """(256 if D > 96 else 128) if WM == 32 else 32 if GROUP * M <= 32 and D <= 128 else (
        64 if GROUP * M <= 64 or D <= 64 or (D <= 128 and N <= 512) else 128)"""
BN = """(48 if D <= 64 else 32) if WM == 32 else (64 if D <= 128 else 32) if BM >= 128 else (
        32 if D <= (128 if BM >= 64 else 64) else 16)"""
SHARED_STEPS = "2 if WM * D > 16 * 192 else 0" # where the sums and queries alone would take over 144 registers
DEEP = "SHARED_STEPS == 0 or BN <= 16"
SLOTS = "CORES * max(1, 8 * WM // max(BM, 1))" # the workgroups that run at once, with eight subgroups on a core

# The GLSL needs these two sizes when it is compiled, and so takes them as constants too.
[constants]
DIM = "D"
SHARING = "GROUP"

[pushed]
# There are HEADS // GROUP * ceil_div(GROUP * M, BM) tiles of rows, and a *wave* is SLOTS workgroups. If the tiles make
# at most half a wave, there are enough slices for one wave. If they make more, the keys are cut only when they are many
# and the last wave is under two thirds full. Then there are enough slices for four waves. When all N keys are in use, a
# slice has at least one tile of them, and two for each of its rows, so that its sums take no more memory than its keys
# and values. Five tiles of keys or fewer are not worth a second pass.
SLICES = """max(1, min(256 if N > 5 * BN else 1, N // max(BN, 2 * min(GROUP * M, BM)),
                       SLOTS * (4 if N >= 4096 and 2 * HEADS // GROUP * ceil_div(GROUP * M, BM) > SLOTS
                                and 0 < 3 * (HEADS // GROUP * ceil_div(GROUP * M, BM) % max(SLOTS, 1)) < 2 * SLOTS
                                else 1)
                       // max(HEADS // GROUP * ceil_div(GROUP * M, BM), 1)))"""

[cost]
# A variant that is ROLLED, which is for the software driver, is always considered. Any other must meet four conditions.
# - The head size is one that the variant is for. The first five lines list those.
# - The tile is over half full, unless no smaller tile takes such heads. The smallest tile is for at most 64 rows.
# - With lengths, WM is 32 only if the queries alone fill the GPU. The cost model assumes a full KV cache, whose keys
#   can be split to make more workgroups, but the real cache may be almost empty.
# - The problem is not one that `decode` does in a single dispatch: at most 4 rows, few scores, and at most 288 KiB of
#   keys, which is 147456 numbers.
when = """ROLLED or ((
    WM == 32 and BM == 128 and D <= (64 if BN == 48 else 96)
    or WM == 32 and BM == 256 and (96 if SHARED_STEPS else 64) < D <= 128
    or WM == 16 and BM == 128 and (D <= 128 if BN == 64 else D > 192 if SHARED_STEPS else 128 < D <= 192)
    or WM == 16 and BM == 64 and (D > 128 if SHARED_STEPS else D <= 128)
    or WM == 16 and BM == 32 and (D <= 64 if BN == 32 else 64 < D <= 128))
    and (2 * GROUP * M > BM or BM == 32 or D > 128) and (BM > 32 or GROUP * M <= 64)
    and not (LENGTHS and WM == 32 and HEADS * M < 240 * CORES)
    and not (GROUP * M <= 4 and N * D <= 147456 and HEADS * M * N <= 512 * min(CORES, 128)))"""
# The counts to consider are no split, and enough slices to fill every core, half of the slots, or one wave. Several
# waves are considered only if one would be under 85% full, or if `causal` gives the tiles very different amounts of work.
slices = [1,
          "min(N // (2 * BN), 256, CORES * GROUP // (HEADS * ceil_div(GROUP * M, BM)))",
          "min(N // BN, 256, SLOTS * GROUP // (2 * HEADS * ceil_div(GROUP * M, BM)))",
          "min(N // BN, 256, SLOTS * GROUP // (HEADS * ceil_div(GROUP * M, BM)))",
          """min(N // (4 * BN), 256, (4 if N >= 4096 else 2) * SLOTS * GROUP // (HEADS * ceil_div(GROUP * M, BM))) if (
             SLOTS % (HEADS // GROUP * ceil_div(GROUP * M, BM)) > 0.15 * SLOTS or CAUSAL and 2 * M > N) else 1"""]
# An iteration here handles one tile of keys for 16 of a head's numbers. With `causal`, the workgroup with the most keys
# decides the time, unless there are enough workgroups to even that out.
iterations = """ceil_div(ceil_div(N - min(M, N) // 2 if CAUSAL and HEADS * M * SLICES >= 2 * BM * CORES else N, SLICES),
                         BN) * ceil_div(D, 16)"""
slice_bytes = "16 * HEADS * M * SLICES * SLICE_PITCH if SLICES > 1 else 0"

[tune]
BM = [32, 64, 128, 256]
BN = [16, 32, 48, 64, 80]
WM = [16, 32]
DEEP = [0, 1]
SHARED_STEPS = [0, 2]
SLOTS = ["CORES", "2 * CORES", "4 * CORES", "8 * CORES"]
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

#ifndef INPUT // the harness defines these, for --dtype and from the header
#define INPUT float16_t
#define ROPE 0
#endif

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SUBGROUP_SIZE = 32; // from the device
const uint BOOLEAN = 1, ADDED = 2;
layout(constant_id = 2) const bool CAUSAL = false;
layout(constant_id = 3) const uint MASK = 0;
layout(constant_id = 4) const uint CM = 16; // the shape of one multiply, from the device: CM x CK by CK x CN
layout(constant_id = 5) const uint CN = 16;
layout(constant_id = 6) const uint CK = 16;
layout(constant_id = 7) const uint BM = 128; // a workgroup takes BM rows of Q and BN keys at a time,
layout(constant_id = 8) const uint BN = 64;
layout(constant_id = 9) const uint WM = 16;  // and a subgroup WM of the rows
layout(constant_id = 10) const uint DIM = 128;     // the head size
layout(constant_id = 11) const uint HEADROOM = 8;  // a peak is raised only once a weight would pass 2 to this power
layout(constant_id = 12) const uint ROW_RUN = 0;   // from the device; see `leader` and `asOperand`
layout(constant_id = 13) const bool ROLLED = false; // true keeps the loops over the head size as loops
layout(constant_id = 14) const uint STRIPE = 8;     // key heads that run together
layout(constant_id = 15) const uint SHARING = 1;    // query heads for each key head: the header's GROUP
layout(constant_id = 16) const bool DEEP = true;    // true requests K and V together, which takes more registers
layout(constant_id = 17) const uint SHARED_STEPS = 0; // fragments of each block of Q that stay in shared memory
layout(constant_id = 18) const uint PASS = 0;
const uint SUBGROUPS = BM / WM, THREADS = SUBGROUPS * SUBGROUP_SIZE;
const uint STEPS = (DIM + CK - 1) / CK;     // the left operands (CM x CK) that lie side by side in a row of Q
const uint CELLS = CM * CN / SUBGROUP_SIZE; // each thread's share of a result fragment
const uint PARTS = CK / CN;                 // the result fragments (CM x CN) that make one left operand
const uint SPANS = STEPS * PARTS;           // the result fragments that lie side by side in a row of O

// A chunk is a uvec4 of 8 elements. A row has STORED of them in global memory, and WIDTH in a tile.
const uint STORED = (DIM + 7) / 8, WIDTH = STEPS * CK / 8, PITCH = WIDTH + 1 - WIDTH % 2;
const uint CHUNKS = (BN * WIDTH + THREADS - 1) / THREADS; // how many one thread copies
const uint TILE_ROWS = (CHUNKS * THREADS + WIDTH - 1) / WIDTH; // at least BN, so that no copy needs a test

// In the second pass, a thread loads one *quad* (four floats) from each of AT_ONCE slices, so that their latencies
// overlap. If there are more slices than that, a team of TEAM threads shares them.
layout(constant_id = 19) const uint AT_ONCE = 8;
layout(constant_id = 20) const uint TEAM = 8;
const uint QUADS = (DIM + 3) / 4;
const uint SLICE_PITCH = QUADS + 2 - QUADS % 2; // even, so that the sums start at a whole sector of 32 bytes

// K and V are only read, but they are not marked `readonly`. NVIDIA's compiler would then be free to move their loads
// past a barrier, and it moves them so close to their use that the main loop waits for them.
layout(binding = 1) buffer BufferK { uvec4 K[]; };
layout(binding = 2) buffer BufferV { uvec4 V[]; };
layout(binding = 3) writeonly buffer BufferO { INPUT O[]; };
layout(binding = 3) writeonly buffer BufferWideO { uvec4 wideO[]; };
layout(binding = 4) readonly buffer BufferMask { uint mask[]; }; // a word is four one-byte booleans, or a float
layout(binding = 5) buffer Scratch { vec4 slices[]; };             // [key head][row][slice][SLICE_PITCH quads]
layout(push_constant) uniform Problem {
    uvec3 firstGroup;                  // where this dispatch starts, when a large grid is split
    uint M, N, D;                      // each head has M queries and N keys, of D numbers
    uint ld;                           // elements from one row of Q, K, V or O to the next: STORED chunks
    uint heads, sharing;               // query heads in a batch item, and query heads for each key head
    uint maskBatch, maskHead, maskRow; // the mask's strides, in elements; 0 along a broadcast axis
    float scale;
    uint SLICES;
};

// With lengths, a sequence has only its first `keyCount` keys. The rest of its N rows may hold anything, even NaN.
#if LENGTHS
layout(binding = 6) readonly buffer BufferLengths { int lengths[]; };
uint keyCount;
#else
#define keyCount N
#endif

#if ROPE
#include "new_token.glsl"
const uint NEWEST_CHUNKS = (2 * STORED + THREADS - 1) / THREADS;
shared uvec4 newest[NEWEST_CHUNKS * THREADS]; // the new token's key, then its value, and then spare room
#else
layout(binding = 0) readonly buffer BufferQ { uvec4 Q[]; };
#endif

#define FragmentA coopmat<INPUT, gl_ScopeSubgroup, CM, CK, gl_MatrixUseA>
#define FragmentB coopmat<INPUT, gl_ScopeSubgroup, CK, CN, gl_MatrixUseB>
#define FragmentC coopmat<float, gl_ScopeSubgroup, CM, CN, gl_MatrixUseAccumulator>
#define EACH_CELL(e) [[unroll]] for (uint e = 0; e < CELLS; e++)
#define EACH_PART(part) [[unroll]] for (uint part = 0; part < PARTS; part++)
#define EACH_BLOCK(i) [[unroll]] for (uint i = 0; i < WM / CM; i++) // a subgroup's rows come in *blocks* of CM
#define EACH_SCORE(i, j, e) EACH_BLOCK(i) [[unroll]] for (uint j = 0; j < BN / CN; j++) EACH_CELL(e)
// lavapipe takes minutes to compile these loops if they are unrolled. With ROLLED the increment is min(D, 1), which the
// compiler cannot tell is 1, so the loops stay loops.
#define EACH_STEP(step) [[unroll]] for (uint step = 0; step < STEPS; step += ROLLED ? min(D, 1) : 1)
#define EACH_SPAN(span) [[unroll]] for (uint span = 0; span < SPANS; span += ROLLED ? min(D, 1) : 1)
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor, BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

// Before and after the main loop, the memory of the tiles is divided between the subgroups. Each has a *window* of CM
// rows there, through which Q comes in and O goes out, in *bands* of BAND fragments. Odd pitches avoid bank conflicts.
const uint BAND = STEPS < 4 ? STEPS : 4, BANDS = (STEPS + BAND - 1) / BAND, BAND_WIDTH = BAND * CK / 8;
const uint WINDOW_PITCH = (BAND_WIDTH > CN / 4 ? BAND_WIDTH : CN / 4) | 1, WINDOW = CM * WINDOW_PITCH;
const uint BAND_CHUNKS = (CM * BAND_WIDTH + SUBGROUP_SIZE - 1) / SUBGROUP_SIZE; // how many one thread copies
const uint TILE_K = 0, TILE_V = 1, TILE_CHUNKS = TILE_ROWS * PITCH;
shared uvec4 tiles[2 * TILE_CHUNKS > SUBGROUPS * WINDOW ? 2 * TILE_CHUNKS : SUBGROUPS * WINDOW];

// The first SHARED_STEPS fragments of each block of Q stay here, which frees their registers.
const uint QUERY_PITCH = (SHARED_STEPS * CK / 8) | 1;
shared uvec4 sharedQueries[SHARED_STEPS > 0 ? BM * QUERY_PITCH : 1];

// Each of these has a multiple of 16 bytes, since NVIDIA's driver does not align an array for a fragment's sake.
shared float numbers[CM * CN];                                // 0, 1, 2 and so on, which `places` loads as a fragment
shared INPUT patches[ROW_RUN > 0 ? CK : SUBGROUPS * CM * CK]; // one left operand of each subgroup, for `asOperand`
shared int rowPeaks[BM]; // each row's peak (its running maximum), as `inIntegerOrder` gives it

// HIDDEN is minus infinity, the score of a key that is masked out. A running maximum starts at the lowest finite float
// instead, so that a score minus the maximum is never infinity minus infinity.
const float LOWEST = -3.4028234e38;
#define HIDDEN uintBitsToFloat(0xff800000u)

// A key head has SHARING * M *rows*: the first query of each of its query heads, then the second of each, and so on.
// These functions accept a row past the last one. Heads are numbered through the whole batch.
uint keyHead;
uint rowCount() { return SHARING * M; }
uint queryOf(uint row) { return min(row / SHARING, M - 1); }
uint rowInMemory(uint row) { return (keyHead * SHARING + row % SHARING) * M + queryOf(row); }

// Returns how many keys a row may see. CAUSAL aligns the last query with the last key. The max keeps the unsigned
// difference from going below zero.
uint keysSeen(uint row) { return CAUSAL ? max(queryOf(row) + 1 + keyCount, M) - M : keyCount; }

// The slices divide the sequence's `keyCount` keys, and not all N. A short sequence leaves the last slices empty.
uint keysInSlice() { return (max((keyCount + SLICES - 1) / SLICES, min(rowCount(), BM)) + BN - 1) / BN * BN; }
uint slicesInUse(uint row0) { return (keysSeen(row0 + BM - 1) + keysInSlice() - 1) / keysInSlice(); }
uint firstQuadOf(uint row, uint slice) { return ((keyHead * rowCount() + row) * SLICES + slice) * SLICE_PITCH; }

// Returns a score after the mask is applied. The key may be past the last one.
float masked(float score, uint row, uint key) {
    uint head = keyHead * SHARING % heads + row % SHARING;
    uint at = keyHead * SHARING / heads * maskBatch + head * maskHead + queryOf(row) * maskRow + min(key, N - 1);
    if (MASK == ADDED) return abs(scale) * score + uintBitsToFloat(mask[at]);
    return ((mask[at / 4] >> (at % 4 * 8)) & 255) == 0 ? HIDDEN : score;
}

// Returns a difference between two scores as the exponent for exp2. The scale is applied only here, unless a mask must
// be added to the scaled scores. `readQueries` has applied its sign. A scale of 0 is raised a little, because
// 0 * HIDDEN is NaN.
#define LOG2_E 1.44269504
float doublings(float difference) {
    return difference * (MASK == ADDED ? LOG2_E : clamp(abs(scale) * LOG2_E, 1e-37, -LOWEST));
}

// Flips all but the sign of a negative float's bits, so that they compare as integers just as the floats do. Applying
// it again gives the bits back.
int inIntegerOrder(int bits) { return bits ^ ((bits >> 31) & 0x7fffffff); }

#if ROPE
uvec4 chunkOfQ(uint row, uint column) { return newQuery(keyHead * SHARING + min(row, SHARING - 1), column); }

// Puts the new token's key and value in shared memory, from where `stage` copies them into the last tile.
void makeNewest() {
    [[unroll]] for (uint i = 0; i < NEWEST_CHUNKS; i++) {
        uint chunk = i * THREADS + gl_LocalInvocationIndex;
        newest[chunk] = newKeyOrValue(keyHead, chunk / STORED % 2 == 1, chunk % STORED);
    }
}

// Writes the new token's key and value into the KV cache.
void storeNewest() {
    for (uint i = gl_LocalInvocationIndex; i < STORED; i += THREADS) {
        newK[(keyHead * N + keyCount - 1) * STORED + i] = newest[i];
        newV[(keyHead * N + keyCount - 1) * STORED + i] = newest[STORED + i];
    }
}
#else
uvec4 chunkOfQ(uint row, uint column) { return Q[rowInMemory(row) * STORED + column]; }
#endif

// The next tiles wait in these registers between global and shared memory. Past an edge a load takes the last row or
// chunk that exists, so that no load waits for a test.
uvec4 next[2][CHUNKS];

// Requests the tile of K or V that starts at `key0`, in a slice that ends at `end`.
void fetch(uint tile, uint key0, uint end) {
    [[unroll]] for (uint i = 0; i < CHUNKS; i++) {
        uint chunk = i * THREADS + gl_LocalInvocationIndex;
        uint at = (keyHead * N + min(key0 + chunk / WIDTH, end - 1)) * STORED + min(chunk % WIDTH, STORED - 1);
        next[tile][i] = tile == TILE_K ? K[at] : V[at];
    }
}

// Writes the tile that starts at `key0` from the registers to shared memory, with zeros past the end of a row.
void stage(uint tile, uint key0) {
    [[unroll]] for (uint i = 0; i < CHUNKS; i++) {
        uint chunk = i * THREADS + gl_LocalInvocationIndex, row = chunk / WIDTH, column = chunk % WIDTH;
        uvec4 values = next[tile][i];
#if ROPE
        bool isNewest = key0 + row + 1 >= keyCount;
        values = mix(values, newest[tile * STORED + min(column, STORED - 1)], bvec4(isNewest));
#endif
        if (STORED < WIDTH) values *= uint(column < STORED);
        tiles[(tile * TILE_ROWS + row) * PITCH + column] = values;
    }
}

// This thread's cells of each fragment. They are plain numbers, since NVIDIA's compiler moves an array of fragments out
// of registers once a cell of it is used. A cell of `peak` holds its row's running maximum, and a cell of `total` holds
// a part of the sum of its row's weights.
float scores[WM / CM][BN / CN][CELLS], sums[WM / CM][SPANS][CELLS], peak[WM / CM][CELLS], total[WM / CM][CELLS];
FragmentA queries[WM / CM][STEPS];

// A thread's cells come in *runs* that lie in one row: two runs of four on NVIDIA's GPUs. So the first cell of a run
// can *lead* the others, and hold the peak and the total for them. That frees the registers for a second block of rows.
const uint RUN = ROW_RUN > 0 ? ROW_RUN : 1;
uint leader(uint e) { return e / RUN * RUN; }
#define EACH_LEADER(e) [[unroll]] for (uint e = 0; e < CELLS; e += RUN)

// A barrier for one subgroup, which orders shared memory only.
void meetSubgroup() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

// Adds the product of two fragments to an array of this thread's cells.
#define MULTIPLY_ADD(a, b, cells) { \
    FragmentC fragment = FragmentC(0); \
    EACH_CELL(e) fragment[e] = cells[e]; \
    fragment = coopMatMulAdd(a, b, fragment); \
    EACH_CELL(e) cells[e] = fragment[e]; \
}

// Returns a fragment in which each cell holds its own index, row * CN + column.
FragmentC places() {
    FragmentC fragment;
    coopMatLoad(fragment, numbers, 0, CN, BY_ROWS);
    return fragment;
}

// Converts the result fragments in `pending` into one left operand. If ROW_RUN is not 0, a thread holds the same cells
// of both kinds of fragment, and converts its own. Otherwise the cells go through shared memory.
float pending[PARTS][CELLS];
FragmentA asOperand() {
    FragmentA operand;
    if (ROW_RUN > 0) {
        EACH_CELL(e) operand[e] = INPUT(pending[0][e]);
    } else {
        FragmentC place = places();
        EACH_PART(part) EACH_CELL(e) {
            uint row = uint(place[e]) / CN, column = part * CN + uint(place[e]) % CN;
            patches[(gl_SubgroupID * CM + row) * CK + column] = INPUT(pending[part][e]);
        }
        meetSubgroup();
        coopMatLoad(operand, patches, gl_SubgroupID * CM * CK, CK, BY_ROWS);
        meetSubgroup();
    }
    return operand;
}

// Returns the row and the column, in a band, of the c-th chunk that this thread copies.
uvec2 inBand(uint c) {
    uint chunk = c * SUBGROUP_SIZE + gl_SubgroupInvocationID;
    return uvec2(chunk / BAND_WIDTH, chunk % BAND_WIDTH);
}

bool isInBand(uint c) { return (c + 1) * SUBGROUP_SIZE <= CM * BAND_WIDTH || inBand(c).x < CM; }
uint inWindow(uint row, uint column) { return gl_SubgroupID * WINDOW + row * WINDOW_PITCH + column; }
#define EACH_BAND(band) [[unroll]] for (uint band = 0; band < BANDS; band += ROLLED ? min(D, 1) : 1)
#define EACH_BAND_CHUNK(c) [[unroll]] for (uint c = 0; c < BAND_CHUNKS; c++)
#define EACH_BAND_STEP(step) [[unroll]] for (uint step = 0; step < BAND; step++) if (band * BAND + step < STEPS)

uint sharedQueryAt(uint i, uint step) { return (gl_SubgroupID * WM + i * CM) * QUERY_PITCH + step * (CK / 8); }

// Loads the subgroup's rows of Q into fragments, where they stay. All are requested first, so that the latencies
// overlap. A negative scale flips their signs, so that the largest product is always the largest score.
void readQueries(uint row0) {
    uvec4 loaded[WM / CM][BANDS][BAND_CHUNKS];
    EACH_BLOCK(i) EACH_BAND(band) EACH_BAND_CHUNK(c) {
        uint row = row0 + i * CM + inBand(c).x, column = band * BAND_WIDTH + inBand(c).y;
        // With ROPE, M is 1, so the rows from SHARING on are padding.
        bool isSpare = ROPE != 0 && i * CM + c * SUBGROUP_SIZE / BAND_WIDTH >= SHARING;
        loaded[i][band][c] = isSpare ? uvec4(0) : chunkOfQ(row, min(column, STORED - 1));
    }
    uint signs = scale < 0 ? 0x80008000u : 0;
    EACH_BLOCK(i) EACH_BAND(band) {
        meetSubgroup();
        EACH_BAND_CHUNK(c) {
            uvec4 values = loaded[i][band][c] ^ signs;
            if (STORED < WIDTH) values *= uint(band * BAND_WIDTH + inBand(c).y < STORED);
            if (isInBand(c)) tiles[inWindow(inBand(c).x, inBand(c).y)] = values;
        }
        meetSubgroup();
        EACH_BAND_STEP(step)
            coopMatLoad(queries[i][band * BAND + step], tiles, inWindow(0, step * (CK / 8)), WINDOW_PITCH, BY_ROWS);
    }
    EACH_BLOCK(i) [[unroll]] for (uint step = 0; step < SHARED_STEPS; step++)
        coopMatStore(queries[i][step], sharedQueries, sharedQueryAt(i, step), QUERY_PITCH, BY_ROWS);
}

// Multiplies the queries by the tile of K.
void findScores() {
    EACH_SCORE(i, j, e) scores[i][j][e] = 0;
    EACH_STEP(step) {
        if (step < SHARED_STEPS) EACH_BLOCK(i)
            coopMatLoad(queries[i][step], sharedQueries, sharedQueryAt(i, step), QUERY_PITCH, BY_ROWS);
        [[unroll]] for (uint j = 0; j < BN / CN; j++) {
            FragmentB keys;
            coopMatLoad(keys, tiles, TILE_K * TILE_CHUNKS + j * CN * PITCH + step * (CK / 8), PITCH, BY_COLUMNS);
            EACH_BLOCK(i) MULTIPLY_ADD(queries[i][step], keys, scores[i][j])
        }
    }
}

// Applies the mask to the scores of the tile that starts at `key0`, and hides the keys that a row may not see.
void maskScores(uint row0, uint key0) {
    FragmentC place = places();
    EACH_BLOCK(i) EACH_CELL(e) {
        uint row = row0 + i * CM + uint(place[leader(e)]) / CN, key = key0 + uint(place[e]) % CN;
        int keysLeft = int(keysSeen(row) - key);
        [[unroll]] for (uint j = 0; j < BN / CN; j++) {
            float score = MASK == 0 ? scores[i][j][e] : masked(scores[i][j][e], row, key + j * CN);
            scores[i][j][e] = int(j * CN) < keysLeft ? score : HIDDEN;
        }
    }
}

// Returns whether any of the subgroup's scores is too far above its row's peak.
float highest[WM / CM][CELLS];
bool peaksAreTooLow() {
    EACH_BLOCK(i) EACH_LEADER(e) highest[i][e] = scores[i][0][e];
    EACH_SCORE(i, j, e)
        if (j > 0 || leader(e) != e) highest[i][leader(e)] = max(highest[i][leader(e)], scores[i][j][e]);
    float rise = 0;
    EACH_BLOCK(i) EACH_LEADER(e) rise = max(rise, highest[i][e] - peak[i][e]);
    return subgroupAny(doublings(rise) > HEADROOM);
}

// Raises each peak to its row's highest score, and scales down what has been summed. The cells of a row find their
// maximum through shared memory.
void raisePeaks() {
    FragmentC place = places();
    uint row0 = gl_SubgroupID * WM;
    EACH_BLOCK(i) EACH_LEADER(e)
        atomicMax(rowPeaks[row0 + i * CM + uint(place[e]) / CN], inIntegerOrder(floatBitsToInt(highest[i][e])));
    meetSubgroup();
    float shrink[WM / CM][CELLS];
    EACH_BLOCK(i) EACH_LEADER(e) {
        float raised = intBitsToFloat(inIntegerOrder(rowPeaks[row0 + i * CM + uint(place[e]) / CN]));
        shrink[i][e] = exp2(doublings(peak[i][e] - raised));
        peak[i][e] = raised;
        total[i][e] *= shrink[i][e];
    }
    EACH_BLOCK(i) EACH_SPAN(span) EACH_CELL(e) sums[i][span][e] *= shrink[i][leader(e)];
}

// Turns the scores into weights, and adds their product with the tile of V to the sums.
void addValues() {
    [[unroll]] for (uint j = 0; j < BN / CK; j++) {
        FragmentA weights[WM / CM];
        EACH_BLOCK(i) {
            EACH_PART(part) EACH_CELL(e) {
                pending[part][e] = exp2(doublings(scores[i][j * PARTS + part][e] - peak[i][leader(e)]));
                total[i][leader(e)] += pending[part][e];
            }
            weights[i] = asOperand();
        }
        EACH_SPAN(span) {
            FragmentB values;
            coopMatLoad(values, tiles, TILE_V * TILE_CHUNKS + j * CK * PITCH + span * (CN / 8), PITCH, BY_ROWS);
            EACH_BLOCK(i) MULTIPLY_ADD(weights[i], values, sums[i][span])
        }
    }
}

// For each tile from `first` up to `last`, adds the values of the tile before it, and then finds its own scores. In
// that order the loop's only branch is at its end. With a branch between the two products, NVIDIA's compiler would copy
// many of the sums in every iteration. The tile of K is written while the tile of V is read, and the reverse.
// `end` is the end of the whole slice, past which nothing is loaded.
void addKeys(uint row0, uint first, uint last, uint end, bool needsMasking) {
    [[dont_unroll]] for (uint key0 = first; key0 < last; key0 += BN) {
        fetch(TILE_K, key0, end);
        if (DEEP) fetch(TILE_V, key0, end);
        barrier();
        addValues();
        stage(TILE_K, key0);
        if (!DEEP) fetch(TILE_V, key0, end);
        barrier();
        findScores();
        stage(TILE_V, key0);
        if (needsMasking) maskScores(row0, key0);
        if (peaksAreTooLow()) raisePeaks();
    }
}

// Adds up the parts of each row's total, by way of the window.
void gatherTotals() {
    FragmentC place = places();
    EACH_BLOCK(i) {
        FragmentC parts = FragmentC(0);
        EACH_LEADER(e) parts[e] = total[i][e];
        coopMatStore(parts, tiles, inWindow(0, 0), WINDOW_PITCH, BY_ROWS);
        meetSubgroup();
        EACH_LEADER(e) {
            vec4 sum = vec4(0);
            [[unroll]] for (uint quad = 0; quad < CN / 4; quad++)
                sum += uintBitsToFloat(tiles[inWindow(uint(place[e]) / CN, quad)]);
            total[i][e] = (sum.x + sum.y) + (sum.z + sum.w);
        }
        meetSubgroup();
    }
}

// Copies one band of the CM rows that start at `row0` from the window to O.
void copyBand(uint band, uint row0) {
    meetSubgroup();
    EACH_BAND_CHUNK(c) {
        uint row = row0 + inBand(c).x, column = band * BAND_WIDTH + inBand(c).y;
        if (isInBand(c) && row < rowCount() && column < STORED)
            wideO[rowInMemory(row) * STORED + column] = tiles[inWindow(inBand(c).x, inBand(c).y)];
    }
    meetSubgroup();
}

// Divides the subgroup's sums by their totals, and stores them. A total is at least 1, unless the query sees no key.
// `sums` is read only in loops that are short enough to be unrolled. Otherwise a compiler would keep the array in local
// memory, and the main loop would be several times slower.
void storeO(uint row0) {
    EACH_BLOCK(i) EACH_LEADER(e) total[i][e] = 1 / max(total[i][e], 1);
    EACH_BLOCK(i) EACH_SPAN(span) EACH_CELL(e) sums[i][span][e] *= total[i][leader(e)];
    if (DIM % 8 == 0) {
        FragmentA results[WM / CM][STEPS];
        EACH_BLOCK(i) EACH_STEP(step) {
            EACH_PART(part) EACH_CELL(e) pending[part][e] = sums[i][step * PARTS + part][e];
            results[i][step] = asOperand();
        }
        EACH_BLOCK(i) EACH_BAND(band) {
            EACH_BAND_STEP(step)
                coopMatStore(results[i][band * BAND + step], tiles, inWindow(0, step * CK / 8), WINDOW_PITCH, BY_ROWS);
            copyBand(band, row0 + i * CM);
        }
    } else {
        FragmentC place = places();
        EACH_BLOCK(i) EACH_SPAN(span) EACH_CELL(e) {
            uint row = row0 + i * CM + uint(place[e]) / CN, d = span * CN + uint(place[e]) % CN;
            if (row < rowCount() && d < DIM) O[rowInMemory(row) * ld + d] = INPUT(sums[i][span][e]);
        }
    }
}

// Copies one fragment of sums, for the CM rows that start at `row0`, from the window to a slice.
void copySums(uint row0, uint slice, uint span) {
    meetSubgroup();
    [[unroll]] for (uint first = 0; first < CM * CN / 4; first += SUBGROUP_SIZE) {
        uint row = (first + gl_SubgroupInvocationID) / (CN / 4), column = (first + gl_SubgroupInvocationID) % (CN / 4);
        uint quad = span * (CN / 4) + column;
        vec4 cells = uintBitsToFloat(tiles[inWindow(min(row, CM - 1), column)]);
        if (row < CM && row0 + row < rowCount() && quad < QUADS) slices[firstQuadOf(row0 + row, slice) + quad] = cells;
    }
    meetSubgroup();
}

// Stores one slice's sums, peaks and totals for the subgroup's rows, for the second pass to merge.
void storeSlice(uint row0, uint slice) {
    FragmentC place = places();
    EACH_BLOCK(i) EACH_LEADER(e) {
        uint row = row0 + i * CM + uint(place[e]) / CN;
        if (row < rowCount() && uint(place[e]) % CN == 0)
            slices[firstQuadOf(row, slice) + QUADS] = vec4(peak[i][e], total[i][e], 0, 0);
    }
    EACH_BLOCK(i) EACH_SPAN(span) {
        FragmentC cells = FragmentC(0);
        EACH_CELL(e) cells[e] = sums[i][span][e];
        coopMatStore(cells, tiles, inWindow(0, 0), WINDOW_PITCH, BY_ROWS);
        copySums(row0 + i * CM, slice, span);
    }
}

// Stores the result of a workgroup whose rows see no key at all.
void storeZeros(uint row0) {
    for (uint cell = gl_LocalInvocationIndex; cell < min(BM, rowCount() - row0) * DIM; cell += THREADS)
        O[rowInMemory(row0 + cell / DIM) * ld + cell % DIM] = INPUT(0);
}

// The first pass.
void attendToSlice(uint row0, uint slice) {
    uint first = slice * keysInSlice(), end = min(first + keysInSlice(), keysSeen(row0 + BM - 1));
    if (end == 0 && slice == 0) storeZeros(row0);
    if (first >= end) return;
    for (uint cell = gl_LocalInvocationIndex; cell < CM * CN; cell += THREADS) numbers[cell] = cell;
    for (uint row = gl_LocalInvocationIndex; row < BM; row += THREADS)
        rowPeaks[row] = inIntegerOrder(floatBitsToInt(LOWEST));

    // The first tiles are requested before the queries are read, so that their latencies overlap.
    fetch(TILE_K, first, end);
    fetch(TILE_V, first, end);
#if ROPE
    makeNewest();
#endif
    readQueries(row0 + gl_SubgroupID * WM);
    barrier();

    EACH_BLOCK(i) {
        EACH_LEADER(e) peak[i][e] = LOWEST;
        EACH_LEADER(e) total[i][e] = 0;
        EACH_SPAN(span) EACH_CELL(e) sums[i][span][e] = 0;
    }

    uint own0 = row0 + gl_SubgroupID * WM;
    stage(TILE_K, first);
    stage(TILE_V, first);
    barrier();
    findScores();
    maskScores(own0, first);
    if (peaksAreTooLow()) raisePeaks();

    // The tiles that every row sees whole get a loop of their own, compiled without any test.
    uint whole = max(first + BN, MASK == 0 ? min(end, keysSeen(row0)) / BN * BN : 0);
    if (MASK == 0) addKeys(own0, first + BN, whole, end, false);
    addKeys(own0, whole, end, end, true);
    barrier();
    addValues();
    barrier();
    if (own0 < rowCount()) {
        gatherTotals();
        if (slicesInUse(row0) > 1) storeSlice(own0, slice);
        else storeO(own0);
    }
#if ROPE
    // The main loop loads these rows of the cache, although it ignores their values. An earlier write would be a race.
    if (end == keyCount) storeNewest();
#endif
}

// The softmax's state for one quad of O, over some of the slices.
struct Partial {
    vec4 sums;
    float peak, total;
};

// Merges two such states, by scaling both to the higher of their peaks.
Partial merged(Partial a, Partial b) {
    float peak = max(a.peak, b.peak), ofA = exp2(doublings(a.peak - peak)), ofB = exp2(doublings(b.peak - peak));
    return Partial(ofA * a.sums + ofB * b.sums, peak, ofA * a.total + ofB * b.total);
}

// The second pass. `thread` counts through all the threads of a key head.
void mergeSlices(uint thread) {
    uint team = SLICES > AT_ONCE ? TEAM : 1, member = thread % team;
    uint row = thread / team / QUADS, quad = thread / team % QUADS;
    uint count = row < rowCount() ? slicesInUse(row / BM * BM) : 0;
    if (count == 1) count = 0; // the first pass has stored that row
    Partial whole = Partial(vec4(0), LOWEST, 0);
    for (uint slice0 = member; slice0 < count; slice0 += AT_ONCE * team) {
        Partial loaded[AT_ONCE];
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++) {
            uint first = firstQuadOf(row, min(slice0 + i * team, count - 1));
            loaded[i] = Partial(slices[first + quad], slices[first + QUADS].x, slices[first + QUADS].y);
        }
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++)
            if (slice0 + i * team < count) whole = merged(whole, loaded[i]);
    }
    for (uint apart = 1; apart < team; apart *= 2)
        whole = merged(whole, Partial(subgroupShuffleXor(whole.sums, apart), subgroupShuffleXor(whole.peak, apart),
                                      subgroupShuffleXor(whole.total, apart)));
    [[unroll]] for (uint e = 0; e < 4; e++)
        if (count > 0 && member == 0 && 4 * quad + e < DIM)
            O[rowInMemory(row) * ld + 4 * quad + e] = INPUT(whole.sums[e] / max(whole.total, 1));
}

// Returns the rows, the slice and the key head for this workgroup. Workgroups start in the order of their numbers,
// which run through one *stripe* of STRIPE key heads at a time. Late rows see the most keys, so within each stripe they
// start first, and quicker ones fill the gaps at the end. `top` is the stripe's first head.
uvec3 stripedGroup() {
    uvec3 id = gl_WorkGroupID;
    uint spare = gl_NumWorkGroups.z % STRIPE; // a short stripe goes first
    uint top = id.z < spare ? 0 : id.z - (id.z - spare) % STRIPE, count = id.z < spare ? spare : STRIPE;
    uint order = ((id.z - top) * gl_NumWorkGroups.y + id.y) * gl_NumWorkGroups.x + id.x;
    uint slice = order / count % gl_NumWorkGroups.y, fromLast = order / count / gl_NumWorkGroups.y;
    return uvec3((rowCount() - 1) / BM - (firstGroup.x + fromLast), firstGroup.y + slice,
                 firstGroup.z + top + order % count);
}

void main() {
    uvec3 group = PASS == 0 ? stripedGroup() : firstGroup + gl_WorkGroupID;
    keyHead = group.z;
#if LENGTHS
    keyCount = clamp(lengths[keyHead * SHARING / heads], 0, int(N));
#endif
    if (PASS == 0) attendToSlice(group.x * BM, group.y);
    if (PASS == 1) mergeSlices(group.x * THREADS + gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID);
}
