#version 460
// The softmax of each row, with its largest value and its total found in one walk along it, as flash attention does.
/* toml
op = "softmax"
grid = ["ceil_div(M, 64)", 1, 1]
*/
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Input { float X[]; };
layout(binding = 1) writeonly buffer Output { float Y[]; };
layout(push_constant) uniform Sizes { uint M, N; };

void main() {
    uint row = gl_GlobalInvocationID.x;
    if (row >= M) return;
    float peak = X[row * N], total = 0; // the total of exp(x - peak), over the cells so far
    for (uint i = 0; i < N; i++) {
        float x = X[row * N + i], highest = max(peak, x);
        total = total + exp(x - highest);
        peak = highest;
    }
    for (uint i = 0; i < N; i++) Y[row * N + i] = exp(X[row * N + i] - peak) / total;
}
