#version 460
// A workgroup computes 32 x 32 cells, and each of its 64 threads keeps 4 x 4 of the sums in registers.
/* toml
tile = [32, 32]
push = ["M", "N", "K"]
dense = true
only = { trans_a = false, trans_b = false, alpha = 1, beta = 0, batch = 1 }
*/
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0) readonly buffer BufferA { float A[]; };
layout(binding = 1) readonly buffer BufferB { float B[]; };
layout(binding = 2) writeonly buffer BufferC { float C[]; };
layout(push_constant) uniform Sizes { uint M, N, K; };

shared float As[32][8], Bs[8][32];

float loadA(uint row, uint k) { return row < M && k < K ? A[row * K + k] : 0; }
float loadB(uint k, uint col) { return k < K && col < N ? B[k * N + col] : 0; }

void main() {
    uint x = gl_LocalInvocationID.x, y = gl_LocalInvocationID.y;
    uint row0 = gl_WorkGroupID.y * 32, col0 = gl_WorkGroupID.x * 32;
    float sums[4][4];
    for (uint i = 0; i < 4; i++)
        for (uint j = 0; j < 4; j++) sums[i][j] = 0;

    for (uint k0 = 0; k0 < K; k0 += 8) {
        for (uint i = 0; i < 32; i += 8) {
            As[i + y][x] = loadA(row0 + i + y, k0 + x);
            Bs[y][i + x] = loadB(k0 + y, col0 + i + x);
        }
        barrier();
        for (uint k = 0; k < 8; k++) {
            float a[4], b[4];
            for (uint i = 0; i < 4; i++) a[i] = As[4 * y + i][k];
            for (uint j = 0; j < 4; j++) b[j] = Bs[k][4 * x + j];
            for (uint i = 0; i < 4; i++)
                for (uint j = 0; j < 4; j++) sums[i][j] += a[i] * b[j];
        }
        barrier();
    }

    for (uint i = 0; i < 4; i++)
        for (uint j = 0; j < 4; j++) {
            uint row = row0 + 4 * y + i, col = col0 + 4 * x + j;
            if (row < M && col < N) C[row * N + col] = sums[i][j];
        }
}
