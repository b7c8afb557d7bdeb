#version 450
// Its sizes are constants, a uniform block holds the addresses of its matrices, and it leaves C as it was.
#extension GL_EXT_buffer_reference : require
layout(local_size_x_id = 7, local_size_y_id = 8) in;
layout(constant_id = 0) const uint N = 1;
layout(constant_id = 1) const uint K = 1;
layout(constant_id = 2) const float alpha = 1;
layout(constant_id = 3) const float beta = 1;
layout(constant_id = 4) const bool columns = false;
layout(buffer_reference, buffer_reference_align = 4) buffer Matrix { float cells[]; };
layout(binding = 0) uniform Operands { Matrix a, b, c, d; };

void main() {
    uint row = gl_GlobalInvocationID.y, col = gl_GlobalInvocationID.x;
    float sum = 0;
    for (uint k = 0; k < K; k++) sum += a.cells[row * K + k] * b.cells[columns ? col * K + k : k * N + col];
    d.cells[row * N + col] = alpha * sum + beta * c.cells[row * N + col];
}
