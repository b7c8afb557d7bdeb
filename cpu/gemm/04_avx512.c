// `avx2` kept its two multiply-add units busy, so only wider ones can help. This is the same design with
// 512-bit vectors, and with 32 registers for a larger block of sums. Memory must now keep up with twice the pace.
/* toml
summary = "The same in 512-bit vectors"
types = ["f32"]
needs = ["avx512f"]
constraints = ["TN % 16 == 0", "0 < TM * TN <= 1024", "BN >= TN", "BM >= TM", "BK > 0", "BK % 16 == 0"]
scratch = "4 * ((BM + TM) * (BK + 16) + THREADS * BK * BN) + 64 * ceil_div(N, TN)"
auto = "True"

[tune]
TM = [6, 8, 12, 14]
TN = [32, 48, 64]
BK = [256, 384, 512, 768]
BN = [192, 384, 512, 768]
*/
#include <immintrin.h>
#include <omp.h>
#include <stdint.h>
#include <string.h>

#ifndef TM // the micro-kernel keeps TM x TN sums in registers
#define TM 14
#endif
#ifndef TN // a whole number of vectors
#define TN 32
#endif
#ifndef BK // terms at a time: TM x BK of A stays in the L1 cache
#define BK 1024
#endif
#ifndef BN // BK x BN of B stays in one core's L2 cache
#define BN 256
#endif
#ifndef BM // BM x BK of A is shared by all threads
#define BM 4102
#endif

enum {
    LANES = 16,
    PITCH = BK + 16, // of packed A: a cache line more, so that its rows fall into different cache sets
    PACKING = 12,    // strips that must be left for helping to be worth it
    SCRATCH = 4,     // the buffer that the header asks for
};
typedef float input;
typedef float sum;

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
    for (int64_t i = rows; i < TM; i++) memset(to + i * PITCH, 0, depth * sizeof *a);
}

// Copies a block of B into panels of TN columns, each in the order that the micro-kernel reads it.
static void pack_b(input *restrict panels, const input *restrict b, struct steps step, int64_t depth, int64_t cols) {
    for (int64_t k0 = 0; k0 < depth; k0 += 16) // a few rows at a time use whole cache lines, transposed or not
        for (int64_t j0 = 0; j0 < cols; j0 += TN)
            for (int64_t k = k0; k < min(k0 + 16, depth); k++) {
                input *to = panels + j0 * depth + k * TN;
                const input *from = b + k * step.row + j0 * step.col;
                if (step.col == 1 && j0 + TN <= cols) {
                    for (int j = 0; j < TN; j++) to[j] = from[j];
                } else {
                    for (int j = 0; j < TN; j++) to[j] = j0 + j < cols ? from[j * step.col] : 0;
                }
            }
}

// Where a micro-kernel's sums go: C = alpha * sums + beta * C, for the cells that exist.
struct target {
    sum *c;
    int64_t pitch, rows, cols;
    sum alpha, beta;
};

static void store_edge(struct target to, const sum cells[TM][TN]) {
    for (int64_t i = 0; i < to.rows; i++)
        for (int64_t j = 0; j < to.cols; j++) {
            sum *cell = to.c + i * to.pitch + j;
            *cell = to.beta == 0 ? to.alpha * cells[i][j] : to.alpha * cells[i][j] + to.beta * *cell; // C may hold NaN
        }
}

#ifndef AHEAD // rows by which the prefetch of B runs ahead
#define AHEAD 8
#endif
#define UNROLL _Pragma("GCC unroll 32")

static inline void store(struct target to, sum *c, __m512 sums) {
    __m512 result = _mm512_mul_ps(_mm512_set1_ps(to.alpha), sums);
    if (to.beta != 0) result = _mm512_fmadd_ps(_mm512_set1_ps(to.beta), _mm512_loadu_ps(c), result);
    _mm512_storeu_ps(c, result);
}

// One term of every sum: a row of B in vectors, times each value of A broadcast.
static inline void add_terms(__m512 sums[TM][TN / LANES], const input *a, const input *b) {
    __m512 row[TN / LANES];
    UNROLL for (int j = 0; j < TN / LANES; j++) row[j] = _mm512_loadu_ps(b + j * LANES);
    UNROLL for (int j = 0; j < TN; j += 64 / sizeof *b) __builtin_prefetch(b + j + AHEAD * TN);
    UNROLL for (int i = 0; i < TM; i++) {
        const __m512 factor = _mm512_set1_ps(a[i * PITCH]);
        UNROLL for (int j = 0; j < TN / LANES; j++) sums[i][j] = _mm512_fmadd_ps(factor, row[j], sums[i][j]);
    }
}

// One strip of A times one panel of B. While it runs, its cells of C and `lines` at `ahead` come into cache.
static inline void micro_kernel(const input *a, const input *b, int64_t depth, struct target to, const char *ahead,
                                int64_t lines) {
    __m512 sums[TM][TN / LANES];
    UNROLL for (int i = 0; i < TM; i++) UNROLL for (int j = 0; j < TN / LANES; j++) sums[i][j] = _mm512_setzero_ps();

    for (int64_t k0 = 0, turn = 0; k0 < depth; k0 += 8, turn++) {
        if (turn < to.rows)
            UNROLL for (int j = 0; j < TN; j += 16) __builtin_prefetch(to.c + turn * to.pitch + j, 0, 2);
        if (turn < lines) __builtin_prefetch(ahead + 64 * turn, 0, 2);
        if (k0 + 8 <= depth) {
            UNROLL for (int k = 0; k < 8; k++) add_terms(sums, a + k0 + k, b + (k0 + k) * TN);
        } else {
            for (int64_t k = k0; k < depth; k++) add_terms(sums, a + k, b + k * TN);
        }
    }

    if (to.rows == TM && to.cols == TN) {
        UNROLL for (int i = 0; i < TM; i++) UNROLL for (int j = 0; j < TN / LANES; j++)
            store(to, to.c + i * to.pitch + j * LANES, sums[i][j]);
    } else {
        sum cells[TM][TN];
        UNROLL for (int i = 0; i < TM; i++) UNROLL for (int j = 0; j < TN / LANES; j++)
            _mm512_storeu_ps(&cells[i][j * LANES], sums[i][j]);
        store_edge(to, cells);
    }
}

// How many strips of one block of columns have been claimed. Each has a cache line to itself.
struct counter {
    _Alignas(64) _Atomic int64_t taken;
};

// Packs `cols` columns of B, then multiplies them by strips of A until none is left to claim.
static void multiply_columns(const struct gemm *p, const input *packed_a, input *packed_b, const input *b, sum *c,
                             int64_t rows, int64_t cols, int64_t depth, sum beta, struct counter *strips) {

    // The next strip comes from far away, so each micro-kernel prefetches a share of its cache lines.
    const int64_t share = ceil_div(TM * PITCH * sizeof *b / 64, ceil_div(cols, TN));
    pack_b(packed_b, b, p->b, depth, cols);
    for (int64_t i; (i = strips->taken++ * TM) < rows;)
        for (int64_t j = 0; j < cols; j += TN) {
            const struct target to = {c + i * p->c_row + j, p->c_row, min(TM, rows - i),
                                      min(TN, cols - j),    p->alpha, beta};
            const char *ahead = (const char *)(packed_a + (i + TM) * PITCH) + j / TN * share * 64;
            micro_kernel(packed_a + i * PITCH, packed_b + j * depth, depth, to, ahead, share);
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

#pragma omp for nowait
    for (int64_t block = 0; block < blocks; block++) counters[block].taken = 0;
#pragma omp for schedule(dynamic, 4)
    for (int64_t i = 0; i < rows; i += TM)
        pack_a(packed_a + i * PITCH, a + i * p->a.row, p->a, min(TM, rows - i), depth);

    // A thread starts with columns of its own. Then it helps wherever enough is left to repay packing them
    // again, so a core that is slow, or shared, holds nobody up.
    for (int64_t visit = 0; visit < blocks; visit++) {
        const int64_t block = (thread * blocks / threads + visit) % blocks, taken = counters[block].taken;
        const int64_t first = panels * block / blocks * TN, end = min(panels * (block + 1) / blocks * TN, p->n);
        if (taken == 0 || strips - taken > PACKING)
            multiply_columns(p, packed_a, all_b + thread * BK * BN, b + first * p->b.col, c + first, rows, end - first,
                             depth, beta, &counters[block]);
    }
#pragma omp barrier
}

int run(const struct gemm *p, void *const *buffers, int threads) {
    const input *a = buffers[0], *b = buffers[1];
    sum *c = buffers[2];
    // Blocks of equal depth, so that the last is not a sliver. With no terms, one still scales C.
    const int64_t blocks = p->k ? ceil_div(p->k, BK) : 1, depth = ceil_div(p->k, blocks * 16) * 16;
    const int64_t useful = 1 + p->m * p->n / 4096 * (p->k + 16) / 64; // waking a thread costs more than a small job

#pragma omp parallel num_threads(min(threads, useful))
    {
        for (int64_t item = 0; item < p->batch; item++)
            for (int64_t i = 0; i < p->m; i += BM)
                for (int64_t block = 0, k = 0; block < blocks; block++, k += depth)
                    multiply_block(p, a + item * p->a.batch + i * p->a.row + k * p->a.col,
                                   b + item * p->b.batch + k * p->b.row, c + item * p->c_batch + i * p->c_row,
                                   min(BM, p->m - i), min(depth, p->k - k), block ? 1 : p->beta, buffers[SCRATCH]);
    }
    return 0;
}
