#version 460
// Rotary position embedding. Each thread rotates four pairs of a head's numbers by the angles for its token's position,
// or one pair if the head size is not a multiple of 8. Queries and keys are rotated, and values are only copied. The
// same thread rounds to the output type, and stores each head's rows together, with the keys and values in the KV
// cache. Each of those jobs would otherwise need a dispatch of its own.
/* toml
op = "rope"
summary = "Turns queries and keys, and stores them and the values by heads"
types = ["f16", "f32"]
# A thread for every PAIRS pairs of numbers in a token's query, key and value heads.
grid = ["ceil_div((HEADS + 2 * KEY_HEADS) * D // (2 * PAIRS), 128)", "M", 1]
auto = "True"

[constants]
PAIRS = "1 if D % 8 else 4"
*/
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require

#ifndef INPUT // the harness defines it for --dtype
#define INPUT float16_t
#define DTYPE_f16
#endif
// A *quad* is four neighbouring numbers.
#if defined(DTYPE_f16)
#define Quad f16vec4
#elif defined(DTYPE_f32)
#define Quad vec4
#else
#error "unknown type"
#endif

layout(local_size_x = 128) in;
layout(constant_id = 0) const bool INTERLEAVED = false; // a pair's numbers are neighbours, not half a head apart
layout(constant_id = 1) const uint PAIRS = 4;           // pairs for each thread: 1 or 4
layout(binding = 0) readonly buffer Projected { float qkv[]; };
layout(binding = 0) readonly buffer ProjectedQuads { vec4 qkvQuads[]; };
layout(binding = 1) readonly buffer Turns { vec2 turns[]; }; // cos and sin, for each of the M tokens and each pair
layout(binding = 2) readonly buffer Position { int position; }; // the first token's position in the sequence
layout(binding = 3) writeonly buffer Store { INPUT store[]; };
layout(binding = 3) writeonly buffer StoreQuads { Quad storeQuads[]; };
layout(push_constant) uniform Problem {
    uvec3 firstGroup; // where this dispatch starts, when a large grid is split
    uint M, N, D; // M tokens, a cache of N, and heads of D numbers
    uint heads, keyHeads;
    uint ldQkv, ldTurns, ldStore; // numbers from one row of each buffer to the next
};

// A thread's numbers lie in two *runs* of PAIRS neighbours. These two functions load and store the run at an index.
vec4 loadRun(uint at) { return PAIRS == 4 ? qkvQuads[at / 4] : vec4(qkv[at]); }

void storeRun(uint at, vec4 run) {
    if (PAIRS == 4) storeQuads[at / 4] = Quad(run);
    else store[at] = INPUT(run.x);
}

// Rotates the pairs that the two runs hold. `turnsAt` is the index of the first pair's cosine and sine.
void rotate(inout vec4 runs[2], uint turnsAt) {
    [[unroll]] for (uint pair = 0; pair < PAIRS; pair++) {
        // i and j are the places of the pair's two numbers, counted through both runs.
        uint i = INTERLEAVED ? 2 * pair : pair, j = INTERLEAVED ? i + 1 : i + PAIRS;
        vec2 x = vec2(runs[i / PAIRS][i % PAIRS], runs[j / PAIRS][j % PAIRS]), turn = turns[turnsAt + pair];
        runs[i / PAIRS][i % PAIRS] = x.x * turn.x - x.y * turn.y;
        runs[j / PAIRS][j % PAIRS] = x.x * turn.y + x.y * turn.x;
    }
}

void main() {
    uvec3 group = firstGroup + gl_WorkGroupID;
    uint index = (group.x * 128 + gl_LocalInvocationID.x) * PAIRS, token = group.y;
    uint head = index / (D / 2), firstPair = index % (D / 2), place = uint(position) + token;
    // `place` is this token's position. A key or value outside the cache is dropped, but a query is always written.
    if (head >= heads + 2 * keyHeads || (head >= heads && (position < 0 || place >= N))) return;

    uint first = INTERLEAVED ? 2 * firstPair : firstPair, second = INTERLEAVED ? first + PAIRS : first + D / 2;
    vec4 runs[2] = {loadRun(token * ldQkv + head * D + first), loadRun(token * ldQkv + head * D + second)};
    if (head < heads + keyHeads) rotate(runs, token * (ldTurns / 2) + firstPair);

    // The output holds the cached keys, then the cached values, and then the queries.
    uint row = head < heads ? 2 * keyHeads * N + head * M + token : (head - heads) * N + place;
    storeRun(row * ldStore + first, runs[0]);
    storeRun(row * ldStore + second, runs[1]);
}
