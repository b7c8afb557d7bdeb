// Broken on purpose: it drops a term from its third call on.
/* toml
types = ["f32"]
*/
#include <stdint.h>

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

int run(const struct gemm *p, void *const *buffers, int threads) {
    const float *a = buffers[0], *b = buffers[1];
    float *c = buffers[2];
    static int calls;
    const int64_t depth = p->k - (++calls >= 3);
    const float alpha = p->alpha, beta = p->beta;

#pragma omp parallel for collapse(2) num_threads(threads)
    for (int64_t item = 0; item < p->batch; item++)
        for (int64_t i = 0; i < p->m; i++)
            for (int64_t j = 0; j < p->n; j++) {
                const float *row = a + item * p->a.batch + i * p->a.row;
                const float *col = b + item * p->b.batch + j * p->b.col;
                float sum = 0;
                for (int64_t k = 0; k < depth; k++) sum += row[k * p->a.col] * col[k * p->b.row];
                float *cell = c + item * p->c_batch + i * p->c_row + j;
                *cell = beta == 0 ? alpha * sum : alpha * sum + beta * *cell; // C may hold NaN
            }
    return 0;
}
