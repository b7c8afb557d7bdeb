#version 460
// In `naive`, neighbouring threads read rows that lie far apart, four bits at a time. Here a subgroup walks along
// its rows, and each lane loads 16 bytes of codes at once. A scale then multiplies the sum of a run of terms, and
// not each weight. With few tokens, a product only has to stream its weights, so these loads are what counts.
/* toml
op = "linear"
summary = "A subgroup for a few rows, with 16-byte loads"
parent = "linear/naive"
types = ["q4_0", "q8_0", "q4_k", "q6_k", "f16"]
workgroup = ["THREADS"]
tile = ["BM", "SUBGROUPS * WN"]
constraints = ["0 < WN * BM <= 64"]
depth = "K // 8"
auto = "True"

[parameters]
TOKENS = 4

[constants]
BM = "max(1, min(M, TOKENS))"

[tune]
SUBGROUPS = [1, 2, 4, 8]
WN = [1, 2, 4, 8]
TOKENS = [2, 4, 8]
*/
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_shader_subgroup_arithmetic : require

#ifndef SOURCE // the harness defines these for the types of X and Y, and DTYPE_q8_0 or the like for the weights
#define SOURCE float
#define SOURCE_QUAD vec4
#define TARGET float
#define TARGET_QUAD vec4
#define DTYPE_q4_0
#endif

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SUBGROUP_SIZE = 32; // from the device
layout(constant_id = 2) const uint SUBGROUPS = 4;
layout(constant_id = 3) const uint WN = 4; // rows for a subgroup, which share each load of X
layout(constant_id = 4) const uint BM = 1; // tokens, which share each load of W
layout(constant_id = 20) const bool BIAS = false;
layout(constant_id = 21) const bool GATE = false;
layout(constant_id = 22) const bool RESIDUAL = false;
const uint THREADS = SUBGROUPS * SUBGROUP_SIZE;

layout(binding = 0) readonly buffer BufferX { SOURCE_QUAD X[]; };
layout(binding = 1) readonly buffer Halves { uint16_t halvesOfW[]; };
layout(binding = 1) readonly buffer Words { uint W[]; };
layout(binding = 1) readonly buffer Pairs { uvec2 pairsOfW[]; };
layout(binding = 1) readonly buffer Quads { uvec4 quadsOfW[]; };
layout(binding = 2) buffer BufferY { TARGET Y[]; };
layout(binding = 3) readonly buffer BufferBias { float bias[]; };
layout(binding = 4) readonly buffer BufferGate { float gate[]; };
layout(push_constant) uniform Problem {
    uvec3 firstGroup;                // where this dispatch starts, when a large grid is split
    uint M, N, K;                    // M tokens of K terms, and N rows of weights
    uint ldx, ldy, ldGate;           // elements from one token to the next
    uint highAt, partsAt, scalesAt;  // the words of W at which its planes start, after that of the codes
    float epsilon;                   // of the norm, for a rung that takes one
};

// A *piece* is 16 bytes of one row's codes, with the scales that go with them. docs/linear.md draws the planes.
#if defined(DTYPE_f16)
const uint TERMS = 8;
#elif defined(DTYPE_q8_0)
const uint TERMS = 16;
#else
const uint TERMS = 32;
#endif
struct Piece {
    uvec4 codes;
    uvec2 high;         // q6_k's two upper bits of each code
    uint parts, scales; // a K-quant's two bytes for this piece; the block's one or two f16 scales
};

uint piecesInRow() { return (K + TERMS - 1) / TERMS; }
uint halfWord(uint plane, uint index) { return uint(halvesOfW[2 * plane + index]); }

Piece loadPiece(uint at) {
    Piece piece = Piece(quadsOfW[at], uvec2(0), 0, 0);
#if defined(DTYPE_q4_0) || defined(DTYPE_q8_0)
    piece.scales = halfWord(scalesAt, at / (32 / TERMS));
#elif defined(DTYPE_q4_k)
    piece.parts = halfWord(partsAt, at);
    piece.scales = W[scalesAt + at / 8];
#elif defined(DTYPE_q6_k)
    piece.high = pairsOfW[highAt / 2 + at];
    piece.parts = halfWord(partsAt, at);
    piece.scales = halfWord(scalesAt, at / 8);
#endif
    return piece;
}

// For q4_k, the piece's scale and what is added after it. Otherwise the scales of its first and last 16 terms.
vec2 factors(Piece piece) {
    vec2 scales = unpackHalf2x16(piece.scales);
#if defined(DTYPE_q4_k)
    return scales * vec2(piece.parts & 255, -float(piece.parts >> 8));
#elif defined(DTYPE_q6_k)
    return scales.x * vec2(bitfieldExtract(int(piece.parts), 0, 8), bitfieldExtract(int(piece.parts), 8, 8));
#else
    return scales.xx;
#endif
}

// The float with the bits 0x4b000000 + c is 2^23 + c. On many chips that is quicker than a conversion.
float asFloat(uint code, float zero) {
    precise float value = uintBitsToFloat(code | 0x4b000000) - (8388608 + zero);
    return value;
}

// Term k of the piece, before its scale. In each word, the even terms come first and then the odd ones.
float codeOf(Piece piece, uint k) {
    uint place = k % 2 * 4 + k % 8 / 2;
#if defined(DTYPE_f16)
    return unpackHalf2x16(piece.codes[k / 2])[k % 2];
#elif defined(DTYPE_q8_0)
    return asFloat(piece.codes[k / 4] >> k % 2 * 16 + k % 4 / 2 * 8 & 255 ^ 128, 128);
#elif defined(DTYPE_q4_0)
    return asFloat(piece.codes[k / 8] >> 4 * place & 15, 8);
#elif defined(DTYPE_q4_k)
    return asFloat(piece.codes[k / 8] >> 4 * place & 15, 0);
#else
    uint high = piece.high[k / 16] >> place / 2 * 8 + k / 8 % 2 * 4 + place % 2 * 2 & 3;
    return asFloat(piece.codes[k / 8] >> 4 * place & 15 | high << 4, 32);
#endif
}

// `sum` is of codes times terms, and `plain` of the terms alone, for one run of up to 16.
float scaled(Piece piece, uint run, float sum, float plain) {
#if defined(DTYPE_f16)
    return sum;
#elif defined(DTYPE_q4_k)
    return dot(factors(piece), vec2(sum, plain));
#else
    return factors(piece)[run] * sum;
#endif
}

void store(uint token, uint row, float sum) {
    if (BIAS) sum += bias[row];
    if (GATE) {
        float g = gate[token * ldGate + row];
        sum *= g / (1 + exp(min(-g, 80))); // SiLU
    }
    if (RESIDUAL) sum += float(Y[token * ldy + row]);
    Y[token * ldy + row] = TARGET(sum);
}

const uint RUN = TERMS < 16 ? TERMS : 16;
float sums[BM][WN];

void addRun(Piece pieces[WN], uint run, uint token0, uint k0) {
    float products[BM][WN], plain[BM];
    [[unroll]] for (uint k = 0; k < RUN; k += 4) {
        [[unroll]] for (uint t = 0; t < BM; t++) {
            bool exists = TERMS > 8 || k0 + k < K;
            vec4 terms = exists ? vec4(X[(min(token0 + t, M - 1) * ldx + k0 + k) / 4]) : vec4(0);
            plain[t] = (k == 0 ? 0 : plain[t]) + dot(terms, vec4(1));
            [[unroll]] for (uint r = 0; r < WN; r++) {
                if (k == 0) products[t][r] = 0;
                [[unroll]] for (uint e = 0; e < 4; e++) products[t][r] += terms[e] * codeOf(pieces[r], run * RUN + k + e);
            }
        }
    }
    [[unroll]] for (uint t = 0; t < BM; t++)
        [[unroll]] for (uint r = 0; r < WN; r++) sums[t][r] += scaled(pieces[r], run, products[t][r], plain[t]);
}

void main() {
    uvec3 group = firstGroup + gl_WorkGroupID;
    uint token0 = group.y * BM, row0 = (group.x * SUBGROUPS + gl_SubgroupID) * WN;
    [[unroll]] for (uint t = 0; t < BM; t++)
        [[unroll]] for (uint r = 0; r < WN; r++) sums[t][r] = 0;

    for (uint p = gl_SubgroupInvocationID; p < piecesInRow(); p += SUBGROUP_SIZE) {
        Piece pieces[WN]; // a row past the edge reads the last again, and is never stored
        [[unroll]] for (uint r = 0; r < WN; r++) pieces[r] = loadPiece(min(row0 + r, N - 1) * piecesInRow() + p);
        [[unroll]] for (uint run = 0; run < TERMS / RUN; run++) addRun(pieces, run, token0, p * TERMS + run * RUN);
    }
    [[unroll]] for (uint t = 0; t < BM; t++)
        [[unroll]] for (uint r = 0; r < WN; r++) {
            float sum = subgroupAdd(sums[t][r]);
            if (subgroupElect() && token0 + t < M && row0 + r < N) store(token0 + t, row0 + r, sum);
        }
}
