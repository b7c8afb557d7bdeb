StructuredBuffer<float> a : register(t0);
StructuredBuffer<float> b : register(t1);
RWStructuredBuffer<float> c : register(u2);
cbuffer Sizes : register(b3) { uint M, N, K; };

[numthreads(8, 8, 1)]
void multiply(uint3 id : SV_DispatchThreadID) {
    if (id.y >= M || id.x >= N) return;
    float sum = 0;
    for (uint k = 0; k < K; k++) sum += a[id.y * K + k] * b[k * N + id.x];
    c[id.y * N + id.x] = sum;
}
