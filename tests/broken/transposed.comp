#version 460
// Broken on purpose: it swaps rows and columns.
/* toml
tile = ["8", "8"]
*/
layout(local_size_x = 8, local_size_y = 8) in;
layout(constant_id = 0) const bool TRANS_A = false;
layout(constant_id = 1) const bool TRANS_B = false;
layout(binding = 0) buffer BufferA { float A[]; };
layout(binding = 1) readonly buffer BufferB { float B[]; };
layout(binding = 2) buffer BufferC { float C[]; };
layout(push_constant) uniform Problem {
    uvec3 firstGroup;
    uint M, N, K, lda, ldb, ldc, strideA, strideB, strideC;
    float alpha, beta;
};

void main() {
    uvec3 at = firstGroup * uvec3(8, 8, 1) + gl_GlobalInvocationID;
    uint row = at.y, col = at.x, cell = at.z * strideC + (M == N ? col * ldc + row : row * ldc + col);
    if (row >= M || col >= N) return;
    float sum = 0;
    for (uint k = 0; k < K; k++) {
        float a = A[at.z * strideA + (TRANS_A ? k * lda + row : row * lda + k)];
        float b = B[at.z * strideB + (TRANS_B ? col * ldb + k : k * ldb + col)];
        sum += a * b;
    }
    C[cell] = beta == 0 ? alpha * sum : alpha * sum + beta * C[cell];
}
