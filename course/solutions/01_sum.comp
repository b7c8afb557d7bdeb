#version 460
// A is M x K and B is K x N, each stored row after row. This thread computes one cell of their product.
/* toml
tile = [4, 32]
push = ["M", "N", "K"]
dense = true
only = { trans_a = false, trans_b = false, alpha = 1, beta = 0, batch = 1 }
*/
layout(local_size_x = 32, local_size_y = 4) in;
layout(binding = 0) readonly buffer BufferA { float A[]; };
layout(binding = 1) readonly buffer BufferB { float B[]; };
layout(binding = 2) writeonly buffer BufferC { float C[]; };
layout(push_constant) uniform Sizes { uint M, N, K; };

void main() {
    uint col = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
    if (row >= M || col >= N) return;
    float sum = 0;
    for (uint k = 0; k < K; k++) sum += A[row * K + k] * B[k * N + col];
    C[row * N + col] = sum;
}
