#version 460
// A thread for each row. Neighbouring threads read cells that lie a whole row apart.
/* toml
op = "softmax"
grid = ["ceil_div(M, 64)", 1, 1]
*/
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Input { float X[]; };
layout(binding = 1) writeonly buffer Output { float Y[]; };
layout(push_constant) uniform Sizes { uint M, N; };

void main() {
    if (gl_GlobalInvocationID.x >= M) return;
    uint first = gl_GlobalInvocationID.x * N;
    float peak = X[first], total = 0;
    for (uint i = 0; i < N; i++) peak = max(peak, X[first + i]);
    for (uint i = 0; i < N; i++) total += exp(X[first + i] - peak);
    for (uint i = 0; i < N; i++) Y[first + i] = exp(X[first + i] - peak) / total;
}
