#version 450
// Its engine adds the workgroup's size and the macros. Its matrices are stored by columns.
layout(binding = 0) writeonly buffer Top { real top[]; };
layout(binding = 1) readonly buffer Left { real left[]; };
layout(binding = 2) readonly buffer Right { real right[]; };
layout(binding = 5) readonly buffer Spare { real spare[]; };
layout(constant_id = 0) const int M = 0;
layout(push_constant) uniform Sizes { int M, N, K, spared; float alpha; } p;

void main() {
    int row = int(gl_GlobalInvocationID.x), col = int(gl_GlobalInvocationID.y);
    if (row >= size(M) || col >= p.N) return;
    real sum = p.spared < 0 ? 0 : spare[0];
    for (int k = 0; k < DEPTH; k++) sum += left[k * size(M) + row] * right[col * p.K + k];
    top[col * size(M) + row] = p.alpha * sum;
}
