// `amx_bf16` with the bytes of `avx512_vnni`: tiles of the same size hold twice the terms, and the result is
// exact. The price is 8-bit inputs.
/* toml
summary = "AMX tiles: 16 x 16 x 64 uint8 x int8 terms in one instruction, exact"
types = ["u8s8"]
needs = ["avx512f", "avx512bw", "amx-tile", "amx-int8"]
constraints = ["BN >= 32", "BM >= 32", "BK > 0", "BK % 64 == 0"]
scratch = "1 * ((BM + 32) * (BK + 64) + THREADS * BK * BN) + 64 * ceil_div(N, 32)"
auto = "True"

[tune]
BK = [1024, 2048, 4096]
BN = [128, 256, 512, 768]
*/
#include <immintrin.h>
#include <omp.h>
#include <stdint.h>
#include <string.h>

enum { TM = 32, TN = 32 }; // the micro-kernel's cells: 2 x 2 tiles of 16 x 16
#ifndef BK                 // terms at a time
#define BK 2048
#endif
#ifndef BN // BK x BN of B stays in one core's L2 cache
#define BN 384
#endif
#ifndef BM // BM x BK of A is shared by all threads
#define BM 4096
#endif
#ifndef IN_PLACE // tiles take any pitch, so A need not be packed if its rows are whole and at most this many bytes apart
#define IN_PLACE 4096
#endif

enum {
    LANES = 16,
    GROUP = 4,       // terms that one lane takes at once
    K_UNIT = 64,     // terms in one instruction; panels are padded with zeros to a whole number of them
    PITCH = BK + 64, // of packed A: a cache line more, so that its rows fall into different cache sets
    PACKING = 16,    // strips that must be left for helping to be worth it
    SCRATCH = 4,     // the buffer that the header asks for
};
typedef uint8_t input; // A is unsigned; for the signed B, only the instruction reads the sign
typedef int32_t sum;

// Steps are in elements, and a transposed matrix just has them swapped.
struct steps {
    int64_t batch, row, col;
};
struct gemm {
    int64_t m, n, k, batch;
    struct steps a, b;
    int64_t c_batch, c_row;
    double alpha, beta;
};

static int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Copies `rows` rows of A into a strip of TM, with zeros for what is missing.
static void pack_a(input *restrict to, const input *restrict a, struct steps step, int64_t rows, int64_t depth) {
    if (step.col == 1) {
        for (int64_t i = 0; i < rows; i++) memcpy(to + i * PITCH, a + i * step.row, depth * sizeof *a);
    } else {
        for (int64_t k = 0; k < depth; k++)
            for (int64_t i = 0; i < rows; i++) to[i * PITCH + k] = a[k * step.col + i * step.row];
    }
    for (int64_t i = 0; i < TM; i++)
        for (int64_t k = i < rows ? depth : 0; k < ceil_div(depth, K_UNIT) * K_UNIT; k++) to[i * PITCH + k] = 0;
}

// GROUP rows of LANES elements become LANES words of GROUP elements.
static inline void interleave(input *to, const input *from, int64_t row) {
    __m512i words = _mm512_setzero_si512();
    for (int g = 0; g < GROUP; g++) {
        const __m512i wide = _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)(from + g * row)));
        words = _mm512_or_si512(words, _mm512_slli_epi32(wide, 8 * g));
    }
    _mm512_storeu_si512(to, words);
}

// Copies a block of B into panels of TN columns, with the GROUP terms that one lane takes side by side.
static void pack_b(input *restrict panels, const input *restrict b, struct steps step, int64_t depth, int64_t cols) {
    const int64_t padded = ceil_div(depth, K_UNIT) * K_UNIT;
    for (int64_t k0 = 0; k0 < padded; k0 += 16) // a few rows at a time keep the streams from memory few
        for (int64_t j0 = 0; j0 < cols; j0 += TN)
            for (int64_t k = k0; k < min(k0 + 16, padded); k += GROUP) {
                input *to = panels + j0 * padded + k * TN;
                const input *from = b + k * step.row + j0 * step.col;
                const int whole = j0 + TN <= cols && k + GROUP <= depth;
                if (whole && step.col == 1) {
                    for (int j = 0; j < TN; j += LANES) interleave(to + j * GROUP, from + j, step.row);
                } else if (whole && step.row == 1) {
                    for (int j = 0; j < TN; j++) memcpy(to + j * GROUP, from + j * step.col, GROUP * sizeof *b);
                } else {
                    for (int j = 0; j < TN; j++)
                        for (int g = 0; g < GROUP; g++)
                            to[j * GROUP + g] = j0 + j < cols && k + g < depth ? from[g * step.row + j * step.col] : 0;
                }
            }
}

// Where a micro-kernel's sums go: C = sums + beta * C, for the cells that exist. Overflow wraps.
struct target {
    sum *c;
    int64_t pitch, rows, cols;
    sum beta;        // 0 or 1
    const sum *next; // where those of the next micro-kernel go
};

static void store_cells(struct target to, const sum cells[TM][TN]) {
    for (int64_t i = 0; i < to.rows; i++)
        for (int64_t j = 0; j < to.cols; j++) {
            sum *cell = to.c + i * to.pitch + j;
            *cell = to.beta == 0 ? cells[i][j] : (sum)((uint32_t)cells[i][j] + *cell);
        }
}

// All eight tile registers as 16 rows of 64 bytes: 0 to 3 hold sums, 4 and 5 hold A, 6 and 7 hold B.
static void configure_tiles(void) {
    static const struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, 0, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    _tile_loadconfig(&shapes);
}

// One strip of A times one panel of B. While it runs, the next cells of C and `lines` rows of A at `ahead` come into cache.
static inline void micro_kernel(const input *a, int64_t pitch, const input *b, int64_t depth, struct target to,
                                const input *ahead, int64_t lines) {
    enum { ROW_B = TN * GROUP * sizeof(input) };
    const int64_t turns = depth / K_UNIT, rows_a_turn = ceil_div(TM, turns + 1);
    __asm__ volatile("" ::: "memory"); // GCC does not know that a tile load reads what packing wrote

    // When C needs no scaling, the tiles load and store it themselves, and the unit never waits for vector code.
    const int whole = to.rows == TM && to.cols == TN;
    const int direct = whole;
    const int64_t row_c = to.pitch * sizeof(sum);
    if (direct && to.beta != 0) {
        _tile_loadd(0, to.c, row_c);
        _tile_loadd(1, to.c + 16, row_c);
        _tile_loadd(2, to.c + 16 * to.pitch, row_c);
        _tile_loadd(3, to.c + 16 * to.pitch + 16, row_c);
    } else {
        _tile_zero(0);
        _tile_zero(1);
        _tile_zero(2);
        _tile_zero(3);
    }
    for (int64_t k = 0, row = 0; k < depth; k += K_UNIT) {
        _tile_loadd(4, a + k, pitch * sizeof *a);
        _tile_stream_loadd(6, b + k * TN, ROW_B); // B passes through L1 without pushing A out
        _tile_dpbusd(0, 4, 6);
        _tile_stream_loadd(7, b + k * TN + LANES * GROUP, ROW_B);
        _tile_dpbusd(1, 4, 7);
        _tile_loadd(5, a + 16 * pitch + k, pitch * sizeof *a);
        _tile_dpbusd(2, 5, 6);
        _tile_dpbusd(3, 5, 7);

        for (const int64_t end = min(row + rows_a_turn, to.rows); row < end; row++) {
            __builtin_prefetch(to.next + row * to.pitch, 0, 2);
            __builtin_prefetch(to.next + row * to.pitch + LANES, 0, 2);
        }
        for (int64_t line = 0; line < lines; line++) __builtin_prefetch(ahead + line * pitch + k, 0, 2);
    }

    if (direct) {
        _tile_stored(0, to.c, row_c);
        _tile_stored(1, to.c + 16, row_c);
        _tile_stored(2, to.c + 16 * to.pitch, row_c);
        _tile_stored(3, to.c + 16 * to.pitch + 16, row_c);
        return;
    }
    _Alignas(64) sum cells[TM][TN];
    _tile_stored(0, &cells[0][0], sizeof cells[0]);
    _tile_stored(1, &cells[0][16], sizeof cells[0]);
    _tile_stored(2, &cells[16][0], sizeof cells[0]);
    _tile_stored(3, &cells[16][16], sizeof cells[0]);
    store_cells(to, cells);
}

// How many strips of one block of columns have been claimed. Each has a cache line to itself.
struct counter {
    _Alignas(64) _Atomic int64_t taken;
};

// Packs `cols` columns of B, then multiplies them by strips of A until none is left to claim.
static void multiply_columns(const struct gemm *p, const input *a, int64_t pitch, input *packed_b, const input *b,
                             sum *c, int64_t rows, int64_t cols, int64_t depth, sum beta, struct counter *strips) {
    const int64_t padded = ceil_div(depth, K_UNIT) * K_UNIT;
    // The next strip comes from far away, so each micro-kernel prefetches a share of its rows.
    const int64_t share = ceil_div(TM, ceil_div(cols, TN));
    pack_b(packed_b, b, p->b, depth, cols);
    for (int64_t i; (i = strips->taken++ * TM) < rows;)
        for (int64_t j = 0; j < cols; j += TN) {
            const struct target to = {
                c + i * p->c_row + j, p->c_row, min(TM, rows - i),
                min(TN, cols - j),    beta,     j + TN < cols ? c + i * p->c_row + j + TN : c + (i + TM) * p->c_row};
            const input *ahead = a + (i + TM + j / TN * share) * pitch;
            micro_kernel(a + i * pitch, pitch, packed_b + j * padded, padded, to, ahead, share);
        }
}

// `rows` rows of C, and `depth` of their terms. Every thread calls it.
static void multiply_block(const struct gemm *p, const input *a, const input *b, sum *c, int64_t rows, int64_t depth,
                           sum beta, input *scratch) {
    const int64_t thread = omp_get_thread_num(), threads = omp_get_num_threads();
    const int64_t strips = ceil_div(rows, TM), panels = ceil_div(p->n, TN);
    const int64_t blocks = min(ceil_div(panels, BN / TN * threads) * threads, ceil_div(panels, min(2, BN / TN)));
    input *packed_a = scratch, *all_b = scratch + (int64_t)(BM + TM) * PITCH;
    struct counter *counters = (struct counter *)(all_b + threads * BK * BN);

    const int in_place = p->a.col == 1 && p->a.row * sizeof *a <= IN_PLACE && rows % TM == 0 && depth % K_UNIT == 0;
#pragma omp for nowait
    for (int64_t block = 0; block < blocks; block++) counters[block].taken = 0;
#pragma omp for schedule(dynamic, 4)
    for (int64_t i = 0; i < (in_place ? 0 : rows); i += TM)
        pack_a(packed_a + i * PITCH, a + i * p->a.row, p->a, min(TM, rows - i), depth);

    // A thread starts with columns of its own. Then it helps wherever enough is left to repay packing them
    // again, so a core that is slow, or shared, holds nobody up.
    for (int64_t visit = 0; visit < blocks; visit++) {
        const int64_t block = (thread * blocks / threads + visit) % blocks, taken = counters[block].taken;
        const int64_t first = panels * block / blocks * TN, end = min(panels * (block + 1) / blocks * TN, p->n);
        if (taken == 0 || strips - taken > PACKING)
            multiply_columns(p, in_place ? a : packed_a, in_place ? p->a.row : PITCH, all_b + thread * BK * BN,
                             b + first * p->b.col, c + first, rows, end - first, depth, beta, &counters[block]);
    }
#pragma omp barrier
}

int run(const struct gemm *p, void *const *buffers, int threads) {
    const input *a = buffers[0], *b = buffers[1];
    sum *c = buffers[2];
    // Blocks of equal depth, so that the last is not a sliver. With no terms, one still scales C.
    const int64_t blocks = p->k ? ceil_div(p->k, BK) : 1, depth = ceil_div(p->k, blocks * 64) * 64;
    const int64_t useful = 1 + p->m * p->n / 4096 * (p->k + 16) / 1024; // waking a thread costs more than a small job

#pragma omp parallel num_threads(min(threads, useful))
    {
        configure_tiles();
        for (int64_t item = 0; item < p->batch; item++)
            for (int64_t i = 0; i < p->m; i += BM)
                for (int64_t block = 0, k = 0; block < blocks; block++, k += depth)
                    multiply_block(p, a + item * p->a.batch + i * p->a.row + k * p->a.col,
                                   b + item * p->b.batch + k * p->b.row, c + item * p->c_batch + i * p->c_row,
                                   min(BM, p->m - i), min(depth, p->k - k), block ? 1 : p->beta, buffers[SCRATCH]);
        _tile_release();
    }
    return 0;
}
