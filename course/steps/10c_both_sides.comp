#version 460
// In the step before, each iteration of the loop worked out the addresses of its buffer, and tested whether it was the
// last. Here one iteration handles both buffers, and the last two pairs of tiles are outside the loop, so the addresses
// are constants and the test is gone. The cost is four times as much machine code.
/* toml
summary = "The loop is unrolled over both sides"
parent = "10b_read_ahead"
tile = [128, 128]
push = ["M", "N", "K"]
dense = true
only = { trans_a = false, trans_b = false, alpha = 1, beta = 0, batch = 1 }
constraints = ["M % 128 == 0", "N % 128 == 0", "K % 16 == 0", "K > 0"]
*/
#extension GL_EXT_control_flow_attributes : require

layout(local_size_x = 256) in;
const uint BM = 128, BN = 128, BK = 8; // a workgroup computes BM x BN cells, BK terms at a time,
const uint WM = 32, WN = 64;           // a warp WM x WN of them, and a thread 8 x 8
const uint LANES_X = WN / 8, LANES_Y = WM / 8;

layout(binding = 0) readonly buffer BufferA { vec4 A[]; };
layout(binding = 1) readonly buffer BufferB { vec4 B[]; };
layout(binding = 2) writeonly buffer BufferC { vec4 C[]; };
layout(push_constant) uniform Sizes { uint M, N, K; };

shared vec4 As[2][BK][BM / 4 + 1], Bs[2][BK][BN / 4]; // two buffers each; A is transposed and padded

// Each thread carries one quad of each tile from global to shared memory.
uint fromA, fromB;
vec4 nextA, nextB;

void fetchTiles() {
    nextA = A[fromA];
    nextB = B[fromB];
    fromA += BK / 4;
    fromB += BK * (N / 4);
}

void stageTiles(uint side) {
    uint t = gl_LocalInvocationIndex, row = t / 2;
    [[unroll]] for (uint e = 0; e < 4; e++) As[side][t % 2 * 4 + e][row / 4][row % 4] = nextA[e];
    Bs[side][t / 32][t % 32] = nextB;
}

uint x, y; // this thread's first quad of columns and of rows
vec4 a[2][2], b[2][2], sums[8][2];

void readOperands(uint slot, uint side, uint k) {
    [[unroll]] for (uint i = 0; i < 2; i++) a[slot][i] = As[side][k][i * LANES_Y + y];
    [[unroll]] for (uint j = 0; j < 2; j++) b[slot][j] = Bs[side][k][j * LANES_X + x];
}

void multiply(uint slot) {
    [[unroll]] for (uint i = 0; i < 8; i++)
        [[unroll]] for (uint j = 0; j < 8; j++) {
            sums[i][j / 4][j % 4] = fma(a[slot][i / 4][i % 4], b[slot][j / 4][j % 4], sums[i][j / 4][j % 4]);
        }
}

// Multiplies the tiles in the buffer that `side` picks. Meanwhile it fills the other buffer, if there are more tiles.
void addTile(uint side, bool more) {
    if (more) fetchTiles();
    [[unroll]] for (uint k = 0; k < BK; k++) {
        if (k + 1 < BK) {
            readOperands((k + 1) % 2, side, k + 1);
        } else if (more) {
            stageTiles(1 - side);
            barrier();
            readOperands(0, 1 - side, 0);
        }
        multiply(k % 2);
    }
}

void main() {
    uvec2 tile = gl_WorkGroupID.xy;
    uint t = gl_LocalInvocationIndex, warp = t / 32, lane = t % 32;
    x = warp % (BN / WN) * (WN / 4) + lane % LANES_X;
    y = warp / (BN / WN) * (WM / 4) + lane / LANES_X;
    fromA = (tile.y * BM + t / 2) * (K / 4) + t % 2;
    fromB = t / 32 * (N / 4) + tile.x * (BN / 4) + t % 32;
    [[unroll]] for (uint i = 0; i < 8; i++) sums[i][0] = sums[i][1] = vec4(0);

    fetchTiles();
    stageTiles(0);
    barrier();
    readOperands(0, 0, 0);
    [[dont_unroll]] for (uint k0 = 2 * BK; k0 < K; k0 += 2 * BK) {
        addTile(0, true);
        addTile(1, true);
    }
    addTile(0, true);
    addTile(1, false);

    [[unroll]] for (uint i = 0; i < 8; i++) {
        uint row = tile.y * BM + (i / 4 * LANES_Y + y) * 4 + i % 4;
        [[unroll]] for (uint j = 0; j < 2; j++) C[row * (N / 4) + tile.x * (BN / 4) + j * LANES_X + x] = sums[i][j];
    }
}
