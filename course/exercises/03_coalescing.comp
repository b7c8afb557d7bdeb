#version 460
// Threads with neighbouring x are the lanes of one subgroup. Their reads should touch as few sectors as they can.
/* toml
tile = [32, 32]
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
    uvec2 corner = gl_WorkGroupID.xy * 32;
    for (uint y = gl_LocalInvocationID.y; y < 32; y += 4) {
        uint x = gl_LocalInvocationID.x;
        uint row = corner.y + x, col = corner.x + y;
        if (row >= M || col >= N) continue;
        float sum = 0;
        for (uint k = 0; k < K; k++) sum += A[row * K + k] * B[k * N + col];
        C[row * N + col] = sum;
    }
}
