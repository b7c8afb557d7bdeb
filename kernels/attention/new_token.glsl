// The work of the op `rope`, for a rung that fuses it to save a dispatch. Each sequence has one new token, which is not
// yet in K and V. In place of Q, binding 0 holds that token's query, key and value heads as floats. A shader includes
// this after its push constants. Rope rotates pairs of numbers. ROPE says where the two numbers of a pair lie.
const uint HALF_A_HEAD_APART = 1, NEIGHBOURS = 2;

layout(binding = 0) readonly buffer BufferProjected { vec4 projected[]; };
layout(binding = 1) writeonly buffer BufferNewK { uvec4 newK[]; };
layout(binding = 2) writeonly buffer BufferNewV { uvec4 newV[]; };
layout(binding = 7) readonly buffer BufferCosSin { vec4 cosSin[]; }; // for each sequence, a cosine and a sine per pair

// Returns four numbers of one of a sequence's new heads. Those are numbered with the query heads first, then the key
// heads and then the value heads. Queries and keys are rotated, and values are not.
vec4 newQuad(uint sequence, uint head, uint quad) {
    uint quads = 2 * STORED, keyHeads = heads / sharing;
    uint row = (sequence * (heads + 2 * keyHeads) + head) * quads, table = sequence * quads;
    vec4 own = projected[row + quad], partners, cosines, sines;
    if (ROPE == NEIGHBOURS) {
        vec4 angles = cosSin[table + quad];
        partners = own.yxwz * vec4(-1, 1, -1, 1);
        cosines = angles.xxzz;
        sines = angles.yyww;
    } else { // both halves of a head use the same angles
        vec4 low = cosSin[table + 2 * quad % quads], high = cosSin[table + 2 * quad % quads + 1];
        partners = projected[row + (quad + quads / 2) % quads] * (quad < quads / 2 ? -1 : 1);
        cosines = vec4(low.xz, high.xz);
        sines = vec4(low.yw, high.yw);
    }
    return mix(own, own * cosines + partners * sines, bvec4(head < heads + keyHeads));
}

// Returns eight such numbers, rounded to f16.
uvec4 newChunk(uint sequence, uint head, uint column) {
    f16vec4 low = f16vec4(newQuad(sequence, head, 2 * column)), high = f16vec4(newQuad(sequence, head, 2 * column + 1));
    return uvec4(packFloat2x16(low.xy), packFloat2x16(low.zw), packFloat2x16(high.xy), packFloat2x16(high.zw));
}

// These return a chunk of the new token's query, key or value. Their heads are counted through the whole batch.
uvec4 newQuery(uint head, uint column) { return newChunk(head / heads, head % heads, column); }
uvec4 newKeyOrValue(uint keyHead, bool isValue, uint column) {
    uint keyHeads = heads / sharing;
    return newChunk(keyHead / keyHeads, heads + (isValue ? keyHeads : 0) + keyHead % keyHeads, column);
}
