void stage(uint item, uint token, uint k) {
    bool inside = token < p.tokens && k < p.terms;
    float value = inside ? float(activations[item * p.steps.y + token * p.pitches.y + k]) : 0;
    staged[gl_LocalInvocationID.y][gl_LocalInvocationID.x] = value;
    barrier();
}
