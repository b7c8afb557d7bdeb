#version 460
// Shared memory has two sides, so one barrier for each tile is enough: while one side is read, the other is filled.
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

shared float As[2][TILE][TILE], Bs[2][TILE][TILE];

float loadA(uint row, uint k) { return row < M && k < K ? A[row * K + k] : 0; }
float loadB(uint k, uint col) { return k < K && col < N ? B[k * N + col] : 0; }

void main() {
    uint x = gl_LocalInvocationID.x, y = gl_LocalInvocationID.y;
    uint col = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
    uint side = 0;
    As[side][y][x] = loadA(row, x);
    Bs[side][y][x] = loadB(y, col);
    barrier();

    float sum = 0;
    for (uint k0 = 0; k0 < K; k0 += TILE) {
        float nextA = loadA(row, k0 + TILE + x), nextB = loadB(k0 + TILE + y, col);
        for (uint k = 0; k < TILE; k++) sum += As[side][y][k] * Bs[side][k][x];
        side = 1 - side;
        As[side][y][x] = nextA;
        Bs[side][y][x] = nextB;
        barrier();
    }
    if (row < M && col < N) C[row * N + col] = sum;
}
