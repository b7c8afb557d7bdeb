#version 460
// Shared tiles. Every thread must see whole tiles, however far ahead or behind the other subgroups are.
/* toml
tile = [16, 16]
push = ["M", "N", "K"]
dense = true
only = { trans_a = false, trans_b = false, alpha = 1, beta = 0, batch = 1 }
*/
const uint TILE = 16;
layout(local_size_x = TILE, local_size_y = TILE) in;
layout(binding = 0) readonly buffer BufferA { float A[]; };
layout(binding = 1) readonly buffer BufferB { float B[]; };
layout(binding = 2) writeonly buffer BufferC { float C[]; };
layout(push_constant) uniform Sizes { uint M, N, K; };

shared float As[TILE][TILE], Bs[TILE][TILE];

float loadA(uint row, uint k) { return row < M && k < K ? A[row * K + k] : 0; }
float loadB(uint k, uint col) { return k < K && col < N ? B[k * N + col] : 0; }

void main() {
    uint x = gl_LocalInvocationID.x, y = gl_LocalInvocationID.y;
    uint col = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
    float sum = 0;
    for (uint k0 = 0; k0 < K; k0 += TILE) {
        As[y][x] = loadA(row, k0 + x);
        Bs[y][x] = loadB(k0 + y, col);
        barrier();
        for (uint k = 0; k < TILE; k++) sum += As[y][k] * Bs[k][x];
    }
    if (row < M && col < N) C[row * N + col] = sum;
}
