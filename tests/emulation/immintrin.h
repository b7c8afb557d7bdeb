// Stands in for the compiler's header, so that the x86 rungs' logic runs on any machine: SIMDe, and
// plain C for the instructions that SIMDe lacks, written from Intel's descriptions of them.
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
#include <assert.h>
#include <simde/x86/avx512.h>
#include <string.h>

static inline float bf16_value(uint16_t bits) {
    const uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

#define WIDEN(name, from, element)                                                                                     \
    static __m512i name(from narrow) {                                                                                 \
        element in[16];                                                                                                \
        uint32_t out[16];                                                                                              \
        memcpy(in, &narrow, sizeof in);                                                                                \
        for (int i = 0; i < 16; i++) out[i] = in[i];                                                                   \
        return _mm512_loadu_si512(out);                                                                                \
    }
#ifndef _mm512_cvtepu8_epi32
WIDEN(_mm512_cvtepu8_epi32, __m128i, uint8_t)
#endif
#ifndef _mm512_cvtepu16_epi32
WIDEN(_mm512_cvtepu16_epi32, __m256i, uint16_t)
#endif

#ifndef _mm512_cvtneps_pbh
static __m256i _mm512_cvtneps_pbh(__m512 floats) {
    uint32_t in[16];
    uint16_t out[16];
    memcpy(in, &floats, sizeof in);
    for (int i = 0; i < 16; i++)
        out[i] = (in[i] & 0x7fffffff) > 0x7f800000 ? in[i] >> 16 | 0x40 : (in[i] + 0x7fff + (in[i] >> 16 & 1)) >> 16;
    return _mm256_loadu_si256(out);
}
#endif

// AMX, for tiles of 16 rows of 64 bytes.
static _Thread_local union {
    uint8_t u8[16][64];
    int8_t s8[16][64];
    uint16_t bf16[16][32];
    uint32_t s32[16][16];
    float f32[16][16];
} tiles[8];
static _Thread_local int configured;

static void _tile_loadconfig(const void *shapes) {
    const uint8_t *bytes = shapes;
    for (int t = 0; t < 8; t++) assert(bytes[0] == 1 && bytes[16 + 2 * t] == 64 && bytes[48 + t] == 16);
    configured = 1;
}
static void _tile_release(void) { configured = 0; }
static void _tile_zero(int t) { assert(configured), memset(&tiles[t], 0, sizeof tiles[t]); }
static void _tile_loadd(int t, const void *from, size_t step) {
    for (int row = 0; row < 16; row++) memcpy(tiles[t].u8[row], (const char *)from + row * step, 64);
}
#define _tile_stream_loadd _tile_loadd
static void _tile_stored(int t, void *to, size_t step) {
    for (int row = 0; row < 16; row++) memcpy((char *)to + row * step, tiles[t].u8[row], 64);
}
static void _tile_dpbf16ps(int c, int a, int b) {
    for (int m = 0; m < 16; m++)
        for (int k = 0; k < 32; k++)
            for (int n = 0; n < 16; n++)
                tiles[c].f32[m][n] += bf16_value(tiles[a].bf16[m][k]) * bf16_value(tiles[b].bf16[k / 2][2 * n + k % 2]);
}
static void _tile_dpbusd(int c, int a, int b) {
    for (int m = 0; m < 16; m++)
        for (int k = 0; k < 64; k++)
            for (int n = 0; n < 16; n++) tiles[c].s32[m][n] += tiles[a].u8[m][k] * tiles[b].s8[k / 4][4 * n + k % 4];
}
