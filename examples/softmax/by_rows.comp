#version 460
// A workgroup for each row, so neighbouring threads read neighbouring cells. Each thread keeps its cells in
// registers, so the row is read once and not three times.
/* toml
op = "softmax"
workgroup = ["THREADS"]
grid = ["M", 1, 1]
constants = { CELLS = "ceil_div(N, THREADS)" }

[tune]
THREADS = [32, 64, 128, 256, 512, 1024]
*/
#extension GL_EXT_control_flow_attributes : require
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint THREADS = 64; // a power of two
layout(constant_id = 2) const uint CELLS = 1;    // for each thread
layout(binding = 0) readonly buffer Input { float X[]; };
layout(binding = 1) writeonly buffer Output { float Y[]; };
layout(push_constant) uniform Sizes { uint M, N; };

const float LOWEST = -3.4e38;
shared float parts[THREADS];

// The largest of all the threads' values, or else their sum.
float overRow(float value, bool largest) {
    uint t = gl_LocalInvocationID.x;
    parts[t] = value;
    barrier();
    for (uint left = THREADS / 2; left > 0; left /= 2) {
        if (t < left) parts[t] = largest ? max(parts[t], parts[t + left]) : parts[t] + parts[t + left];
        barrier();
    }
    value = parts[0];
    barrier(); // before the next call writes
    return value;
}

void main() {
    uint t = gl_LocalInvocationID.x, first = gl_WorkGroupID.x * N + t;
    float cells[CELLS], peak = LOWEST, total = 0;
    [[unroll]] for (uint i = 0; i < CELLS; i++) {
        cells[i] = t + i * THREADS < N ? X[first + i * THREADS] : LOWEST;
        peak = max(peak, cells[i]);
    }
    peak = overRow(peak, true);
    [[unroll]] for (uint i = 0; i < CELLS; i++) {
        cells[i] = exp(cells[i] - peak);
        total += cells[i];
    }
    total = overRow(total, false);
    [[unroll]] for (uint i = 0; i < CELLS; i++)
        if (t + i * THREADS < N) Y[first + i * THREADS] = cells[i] / total;
}
