#version 460
// Reports how many consecutive cells of a lane's share of an accumulator always lie in one row. It reports 0 unless
// each lane also holds the same cells of a left operand. To find out, it loads fragments whose cells hold their index.
/* toml
summary = "The rows of an accumulator's cells"
*/
#extension GL_EXT_bfloat16 : enable
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require

layout(local_size_x_id = 0) in; // one subgroup
layout(constant_id = 1) const uint CM = 16;
layout(constant_id = 2) const uint CN = 16;
layout(binding = 0) writeonly buffer Result { uint result; };

// Each array has a multiple of 16 bytes, so that the fragments are aligned.
shared SUM sumNumbers[CM * CN];
shared INPUT operandNumbers[CM * CN];
shared uint shortest[4]; // only the first is used

void main() {
    for (uint cell = gl_LocalInvocationIndex; cell < CM * CN; cell += gl_WorkGroupSize.x) {
        sumNumbers[cell] = SUM(cell);
        operandNumbers[cell] = INPUT(float(cell));
    }
    if (gl_LocalInvocationIndex == 0) shortest[0] = CN;
    barrier();
    coopmat<SUM, gl_ScopeSubgroup, CM, CN, gl_MatrixUseAccumulator> sums;
    coopmat<INPUT, gl_ScopeSubgroup, CM, CN, gl_MatrixUseA> operand;
    coopMatLoad(sums, sumNumbers, 0, CN, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(operand, operandNumbers, 0, CN, gl_CooperativeMatrixLayoutRowMajor);

    // The run is the largest power of two that divides the lane's cell count and every index where the row changes.
    uint length = min(sums.length(), operand.length()), breaks = length, row = 0;
    bool agree = sums.length() == operand.length();
    [[unroll]] for (uint e = 0; e < length; e++) {
        agree = agree && float(operand[e]) == float(sums[e]);
        if (uint(sums[e]) / CN != row) breaks |= e;
        row = uint(sums[e]) / CN;
        // A run must also start with its leftmost cell.
        if (e > 0 && uint(sums[e]) < uint(sums[e - 1])) breaks |= e;
    }
    atomicMin(shortest[0], agree ? 1u << findLSB(breaks) : 0);
    barrier();
    if (gl_LocalInvocationIndex == 0) result = shortest[0];
}
