// The steps that `integer_dot` and `one_token` take before they round a block of 32 terms of X to bytes: finding its
// largest magnitude, scaling it, and ordering its terms. Include this after weights.glsl.

// Returns the bits of the largest magnitude among four terms. Without their signs, floats have the same order as their
// bits, and a NaN is the largest of all. `max` on floats would drop a NaN.
uint peakBits(vec4 terms) {
    uvec4 bits = floatBitsToUint(terms) & 0x7fffffff;
    return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

#define SMALLEST_PEAK 1e-36 // 127 divided by a smaller one could overflow

// Returns terms on a scale on which their block's largest magnitude, whose bits are `peak`, is 127. They become zeros
// if 127 / peak could overflow. They do too if the peak is infinite or NaN, which no byte can hold; the block's scale,
// peak / 127, then turns every sum with this token into NaN.
vec4 onByteScale(vec4 terms, uint peak) {
    const uint INFINITY_BITS = 0x7f800000;
    bool isUsable = peak > floatBitsToUint(SMALLEST_PEAK) && peak < INFINITY_BITS;
    return isUsable ? terms * (127 / uintBitsToFloat(peak)) : vec4(0);
}

// Eight terms of X fill two words. This returns which of them goes into a given byte, so that each meets its own weight
// in a word from codesOf. The order differs between 8-bit weights, of which a piece has 16 TERMS, and narrower ones.
uint termOf(uint word, uint byte) {
    return TERMS == 16 ? 4 * word + byte % 2 * 2 + byte / 2 : 2 * word + byte % 2 * 4 + byte / 2;
}
