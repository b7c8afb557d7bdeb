// Decodes the weights of `linear` and `embed`. No other shader knows the formats, except the lesson `linear/naive`.
//
// A quantised weight is a small whole number, its *code*, times a scale that a block of neighbouring weights shares.
// W holds each kind of field in a *plane* of its own: the codes, their `high` bits, the `parts` of a scale that differ
// inside a block, and the f16 `scales`. docs/linear.md draws the planes.
//
// The harness names the type with a macro such as DTYPE_q4_0. Each of this file's two parts has a section for each
// type, and ends in #error, so a type without its sections does not compile.
//
// Declare the buffer W and the push constants before including this file. Two macros are optional:
//   ONLY_SINGLE_WEIGHTS   leaves out part 2, which needs 16-bit types and wider views of W
//   READS_GATE_WEIGHTS    gives loadPiece a first argument, which picks between W and the gate's weights

// ================================================================================================================
// Part 1: what each type means. A section defines
//   TERMS             the number of weights in 16 bytes of the plane of codes, which has at most 4 bits of a K-quant
//   IS_QUANTISED      0 if the weights are plain f16, and otherwise 1
//   weight(row, k)    the value of one weight
// ================================================================================================================

// Returns field number `index`, of this many bits, from the plane that starts at word `plane` of W.
uint field(uint plane, uint index, uint bits) {
    return bitfieldExtract(W[plane + index / (32 / bits)], int(index % (32 / bits) * bits), int(bits));
}

float signedByte(uint bits) { return bitfieldExtract(int(bits), 0, 8); }
float halfFloat(uint bits) { return unpackHalf2x16(bits).x; }

// Returns which field of its row holds term k. A word holds `inWord` codes: the even terms first, then the odd ones.
uint placeOf(uint k, uint inWord) { return k / inWord * inWord + k % 2 * (inWord / 2) + k % inWord / 2; }

#if defined(DTYPE_f16)
const uint TERMS = 8;
#define IS_QUANTISED 0

float weight(uint row, uint k) { return halfFloat(field(row * ((K + 7) / 8 * 4), k, 16)); } // rows are padded to 16 bytes

#elif defined(DTYPE_q8_0) // scale * code, with a signed 8-bit code and a scale for every 32 weights
const uint TERMS = 16;
#define IS_QUANTISED 1

float weight(uint row, uint k) {
    return signedByte(field(row * (K / 4), placeOf(k, 4), 8)) * halfFloat(field(scalesAt, row * (K / 32) + k / 32, 16));
}

#elif defined(DTYPE_q4_0) // scale * (code - 8), with a 4-bit code and a scale for every 32 weights
const uint TERMS = 32;
#define IS_QUANTISED 1

float weight(uint row, uint k) {
    uint piece = row * (K / 32) + k / 32, place = placeOf(k, 8), code = field(row * (K / 8), place, 4);
    return (float(code) - 8) * halfFloat(field(scalesAt, piece, 16));
}

#elif defined(DTYPE_q4_k) // scale * part * code - second scale * second part: parts for every 32 weights, scales for 256
const uint TERMS = 32;
#define IS_QUANTISED 1

float weight(uint row, uint k) {
    uint piece = row * (K / 32) + k / 32, place = placeOf(k, 8), code = field(row * (K / 8), place, 4);
    vec2 scales = unpackHalf2x16(W[scalesAt + piece / 8]);
    return scales.x * field(partsAt, 2 * piece, 8) * code - scales.y * field(partsAt, 2 * piece + 1, 8);
}

#elif defined(DTYPE_q5_k) // as q4_k, but each code has a fifth bit in `high`
const uint TERMS = 32;
#define IS_QUANTISED 1

float weight(uint row, uint k) {
    uint piece = row * (K / 32) + k / 32, place = placeOf(k, 8), code = field(row * (K / 8), place, 4);
    // A word of `high` has the fifth bits for four words of codes. Each of its nibbles serves the same nibble of all.
    code += 16 * field(highAt + piece, place % 8 * 4 + k / 8 % 4, 1);
    vec2 scales = unpackHalf2x16(W[scalesAt + piece / 8]);
    return scales.x * field(partsAt, 2 * piece, 8) * code - scales.y * field(partsAt, 2 * piece + 1, 8);
}

#elif defined(DTYPE_q6_k) // scale * part * (code - 32), with a signed part for every 16 weights and a scale for 256
const uint TERMS = 32;
#define IS_QUANTISED 1

float weight(uint row, uint k) {
    uint piece = row * (K / 32) + k / 32, place = placeOf(k, 8), code = field(row * (K / 8), place, 4);
    // A word of `high` has the two upper bits for two words of codes. Each of its bytes serves the same byte of both.
    code += 16 * field(highAt + row * (K / 16) + k / 16, place % 8 / 2 * 4 + k / 8 % 2 * 2 + place % 2, 2);
    float scale = halfFloat(field(scalesAt, piece / 8, 16)) * signedByte(field(partsAt, 2 * piece + k / 16 % 2, 8));
    return scale * (float(code) - 32);
}

#else
#error "unknown type of weights: weights.glsl has no section for it"
#endif

#ifndef ONLY_SINGLE_WEIGHTS
// ================================================================================================================
// Part 2: the fast decoders. They work on a *piece*: 16 bytes of one row's codes, with the scales that go with them.
// A *run* is up to 16 terms of a piece, and a *chunk* is 8. A section defines
//   loadPiece(at)                    piece number `at` of the matrix
//   codeOf(piece, k)                 term k as a float, before it is scaled
//   scaled(piece, run, sum, plain)   a run's share of a dot product, given the `sum` of its codes times the
//                                    activations, and the `plain` sum of the activations alone
//   pairOf(piece, chunk, i)          weights 2 * i and 2 * i + 1 of a chunk, as two f16 in a word
// and, for the integer dot products of a quantised type,
//   codesOf(piece, word)             four codes as the bytes of a word
//   scaled(piece, run, sum, plain)   once more, for sums that are whole numbers
//   TERMS_PER_SCALE                  32 if a piece's two runs have the same scales, so that one call of `scaled` may
//                                    take the sums of both, and otherwise 16
//
// docs/linear.md lists all that a new type needs.
// ================================================================================================================

struct Piece {
    uvec4 codes;
    uvec2 high;         // the upper bits of codes that have more than four
    uint parts, scales; // a K-quant's two bytes for this piece; the block's one or two f16 scales
};

uint piecesInRow() { return (K + TERMS - 1) / TERMS; }

// Loads of 16, 8, 4 and 2 bytes from the matrix that loadPiece was asked for.
#ifdef READS_GATE_WEIGHTS
#define MATRIX_PARAMETER bool ofGate,
#define LOAD_QUAD(index) (ofGate ? quadsOfGate[index] : quadsOfW[index])
#define LOAD_PAIR(index) (ofGate ? pairsOfGate[index] : pairsOfW[index])
#define LOAD_WORD(index) (ofGate ? wordsOfGate[index] : W[index])
#define LOAD_HALF(plane, index) halfWord(ofGate, plane, index)
uint halfWord(bool ofGate, uint plane, uint index) {
    return uint(ofGate ? halvesOfGate[2 * plane + index] : halvesOfW[2 * plane + index]);
}
#else
#define MATRIX_PARAMETER
#define LOAD_QUAD(index) quadsOfW[index]
#define LOAD_PAIR(index) pairsOfW[index]
#define LOAD_WORD(index) W[index]
#define LOAD_HALF(plane, index) halfWord(plane, index)
uint halfWord(uint plane, uint index) { return uint(halvesOfW[2 * plane + index]); }
#endif

// A small whole number becomes a float without a conversion, which is slow on many chips: write it into the low bits
// of a power of two whose last bit is worth 1, and then subtract that power. In f16 this converts two codes at once.
#define F32_BITS_OF_2_TO_THE_23 0x4b000000
#define F16_PAIR_BITS_OF_1024 0x64006400

// Returns code - zero.
float asFloat(uint code, float zero) {
    precise float value = uintBitsToFloat(code | F32_BITS_OF_2_TO_THE_23) - (8388608 + zero);
    return value;
}

// Returns which of the eight nibbles in its word holds term k.
uint nibblePlace(uint k) { return k % 2 * 4 + k % 8 / 2; }

// Returns the lower four bits of term k's code.
uint nibble(Piece piece, uint k) { return (piece.codes[k / 8] >> (4 * nibblePlace(k))) & 15; }

// Returns the lower four bits of four codes as bytes. One mask takes the lower or the upper nibbles of a word.
uint nibblesAsBytes(Piece piece, uint word) { return (piece.codes[word / 2] >> (4 * (word % 2))) & 0x0f0f0f0f; }

// Returns the nibbles of pair i in a word of codes, one in each half of the result. An odd pair lies in the upper
// nibbles of its bytes. It is not shifted down, which saves an instruction, and so it counts 16 times.
uint nibblePair(uint word, uint i) { return (word >> (8 * (i / 2))) & (0x000f000f << (4 * (i % 2))); }

// Returns code - zero for both codes of pair i, given their bits as nibblePair leaves them.
f16vec2 asHalves(uint bits, uint i, float16_t zero) {
    float16_t unit = i % 2 == 0 ? 1.0hf : 0.0625hf;
    precise f16vec2 codes = fma(unpackFloat2x16(bits | F16_PAIR_BITS_OF_1024), f16vec2(unit), f16vec2(-1024.0hf * unit - zero));
    return codes;
}

// Shifts a word so that its bit number `place` becomes bit 4, which is just above a nibble.
uint movedToBit4(uint word, uint place) { return place < 4 ? word << (4 - place) : word >> (place - 4); }

#if defined(DTYPE_f16) // ----------------------------------------------------------------------------------------

Piece loadPiece(MATRIX_PARAMETER uint at) { return Piece(LOAD_QUAD(at), uvec2(0), 0, 0); }
float codeOf(Piece piece, uint k) { return unpackHalf2x16(piece.codes[k / 2])[k % 2]; }
float scaled(Piece piece, uint run, float sum, float plain) { return sum; }
uint pairOf(Piece piece, uint chunk, uint i) { return piece.codes[i]; }

#elif defined(DTYPE_q8_0) // -------------------------------------------------------------------------------------

Piece loadPiece(MATRIX_PARAMETER uint at) {
    Piece piece = Piece(LOAD_QUAD(at), uvec2(0), 0, 0);
    piece.scales = LOAD_HALF(scalesAt, at / (32 / TERMS)); // two pieces share a scale
    return piece;
}

float scaleOf(Piece piece) { return halfFloat(piece.scales); }

// The conversions need a code that is not negative. Flipping a signed byte's top bit adds 128 to it.
float codeOf(Piece piece, uint k) {
    return asFloat(((piece.codes[k / 4] >> (k % 2 * 16 + k % 4 / 2 * 8)) & 255) ^ 128, 128);
}

float scaled(Piece piece, uint run, float sum, float plain) { return scaleOf(piece) * sum; }

uint pairOf(Piece piece, uint chunk, uint i) {
    uint bits = ((piece.codes[2 * chunk + i / 2] >> (8 * (i % 2))) & 0x00ff00ff) ^ (F16_PAIR_BITS_OF_1024 | 0x00800080);
    precise f16vec2 codes = unpackFloat2x16(bits) - 1152.0hf; // 1024 + 128
    return packFloat2x16(codes * float16_t(scaleOf(piece)));
}

#define TERMS_PER_SCALE 16
int codesOf(Piece piece, uint word) { return int(piece.codes[word]); }
float scaled(Piece piece, uint run, int sum, int plain) { return scaleOf(piece) * sum; }

#elif defined(DTYPE_q4_0) // -------------------------------------------------------------------------------------

Piece loadPiece(MATRIX_PARAMETER uint at) {
    Piece piece = Piece(LOAD_QUAD(at), uvec2(0), 0, 0);
    piece.scales = LOAD_HALF(scalesAt, at);
    return piece;
}

float scaleOf(Piece piece) { return halfFloat(piece.scales); }
float codeOf(Piece piece, uint k) { return asFloat(nibble(piece, k), 8); }
float scaled(Piece piece, uint run, float sum, float plain) { return scaleOf(piece) * sum; }

uint pairOf(Piece piece, uint chunk, uint i) {
    return packFloat2x16(asHalves(nibblePair(piece.codes[chunk], i), i, 8.0hf) * float16_t(scaleOf(piece)));
}

#define TERMS_PER_SCALE 32
int codesOf(Piece piece, uint word) { return int(nibblesAsBytes(piece, word)); }

// The sum of (code - 8) * x is the sum of code * x, less 8 times the sum of x.
float scaled(Piece piece, uint run, int sum, int plain) { return scaleOf(piece) * (sum - 8 * plain); }

#elif defined(DTYPE_q4_k) || defined(DTYPE_q5_k) // ---------------------------------------------------------------

// The two types differ only in q5_k's fifth bits. For q4_k they stay zero, and the compiler removes their arithmetic.
Piece loadPiece(MATRIX_PARAMETER uint at) {
    Piece piece = Piece(LOAD_QUAD(at), uvec2(0), 0, 0);
#ifdef DTYPE_q5_k
    piece.high.x = LOAD_WORD(highAt + at);
#endif
    piece.parts = LOAD_HALF(partsAt, at);
    piece.scales = LOAD_WORD(scalesAt + at / 8);
    return piece;
}

// Returns what each code is multiplied by, and what is then added to it.
vec2 factors(Piece piece) { return unpackHalf2x16(piece.scales) * vec2(piece.parts & 255, -float(piece.parts >> 8)); }

float codeOf(Piece piece, uint k) {
    return asFloat(nibble(piece, k) | (movedToBit4(piece.high.x, 4 * nibblePlace(k) + k / 8) & 16), 0);
}

float scaled(Piece piece, uint run, float sum, float plain) { return dot(factors(piece), vec2(sum, plain)); }

uint pairOf(Piece piece, uint chunk, uint i) {
    // The fifth bits go just above their nibbles, which for an odd pair lie four bits higher.
    uint high = movedToBit4(piece.high.x, 8 * (i / 2) + chunk) & (0x00100010 << (4 * (i % 2)));
    f16vec2 both = f16vec2(factors(piece));
    return packFloat2x16(fma(asHalves(nibblePair(piece.codes[chunk], i) | high, i, 0.0hf), both.xx, both.yy));
}

#define TERMS_PER_SCALE 32
int codesOf(Piece piece, uint word) {
    return int(nibblesAsBytes(piece, word) | (movedToBit4(piece.high.x, 4 * (word % 2) + word / 2) & 0x10101010));
}

float scaled(Piece piece, uint run, int sum, int plain) { return dot(factors(piece), vec2(sum, plain)); }

#elif defined(DTYPE_q6_k) // -------------------------------------------------------------------------------------

Piece loadPiece(MATRIX_PARAMETER uint at) {
    Piece piece = Piece(LOAD_QUAD(at), uvec2(0), 0, 0);
    piece.high = LOAD_PAIR(highAt / 2 + at);
    piece.parts = LOAD_HALF(partsAt, at);
    piece.scales = LOAD_HALF(scalesAt, at / 8);
    return piece;
}

// Returns the scale of the first 16 terms, and that of the last 16.
vec2 factors(Piece piece) { return halfFloat(piece.scales) * vec2(signedByte(piece.parts), signedByte(piece.parts >> 8)); }

float codeOf(Piece piece, uint k) {
    uint place = nibblePlace(k), high = (piece.high[k / 16] >> (place / 2 * 8 + k / 8 % 2 * 4 + place % 2 * 2)) & 3;
    return asFloat(nibble(piece, k) | (high << 4), 32);
}

float scaled(Piece piece, uint run, float sum, float plain) { return factors(piece)[run] * sum; }

uint pairOf(Piece piece, uint chunk, uint i) {
    f16vec2 both = f16vec2(factors(piece)), scale = chunk < 2 ? both.xx : both.yy;
    uint high = movedToBit4(piece.high[chunk / 2], 8 * (i / 2) + 4 * (chunk % 2) + 2 * (i % 2)) & 0x00300030;
    uint bits = ((piece.codes[chunk] >> (4 * i)) & 0x000f000f) | (high | F16_PAIR_BITS_OF_1024);
    precise f16vec2 codes = unpackFloat2x16(bits) - 1056.0hf; // 1024 + 32
    return packFloat2x16(codes * scale);
}

#define TERMS_PER_SCALE 16
int codesOf(Piece piece, uint word) {
    return int(nibblesAsBytes(piece, word) | (((piece.high[word / 4] >> (2 * (word % 4))) & 0x03030303) << 4));
}

float scaled(Piece piece, uint run, int sum, int plain) { return factors(piece)[run] * (sum - 32 * plain); }

#else
#error "unknown type of weights: weights.glsl has no fast decoders for it"
#endif
#endif // ONLY_SINGLE_WEIGHTS
