"""Turns each instruction that is not a jump or a call into a Python function that carries it out."""

from collections.abc import Callable

import numpy as np

from harness.arrays.precision import Array
from harness.rungs.spirv import SCOPE_SUBGROUP
from harness.simulator import arithmetic, fragments, library, subgroups
from harness.simulator.arithmetic import Operation
from harness.simulator.datatypes import Value
from harness.simulator.listing import CannotSimulate, Id, Instruction
from harness.simulator.state import State
from harness.simulator.threads import Threads
from harness.simulator.trace import READ, UPDATE, WRITE, Fault

Step = Callable[[], None]

SUBGROUP = "GroupNonUniform"
WITHOUT_EFFECT = ("MemoryBarrier", "Nop", "String", "ExtInstImport", "Phi")
ATOMICS: dict[str, Operation] = {
    "Load": lambda old: old,
    **dict.fromkeys(("Store", "Exchange"), lambda old, new: new),
    "CompareExchange": lambda old, _, new, expected: new if old == expected else old,
    "IIncrement": lambda old: old + 1,
    "IDecrement": lambda old: old - 1,
    **dict.fromkeys(("IAdd", "FAddEXT"), np.add),
    "ISub": np.subtract,
    **dict.fromkeys(("SMin", "UMin", "FMinEXT"), np.fmin),
    **dict.fromkeys(("SMax", "UMax", "FMaxEXT"), np.fmax),
    "And": np.bitwise_and,
    "Or": np.bitwise_or,
    "Xor": np.bitwise_xor,
}


def _computing(state: State, line: Instruction, function: Operation, first: object, operands: tuple[Id, ...]) -> Step:
    """result = function(first, *operands), in the result's type."""
    values, result, dtype = state.values, line.result, state.types[line.type].dtype

    def step() -> None:
        value = function(first, *[values[each] if type(each) is Id else each for each in operands])
        values[result] = value if dtype is None or value.dtype == dtype else value.astype(dtype)

    return step


def _pass_barrier(threads: Threads, scope: int, line: int) -> None:
    def reached(length: int) -> Array:
        return threads.running.reshape(-1, length).any(axis=1).repeat(length)

    if scope == SCOPE_SUBGROUP:
        threads.subgroup_epoch = threads.subgroup_epoch + reached(threads.lanes)
        return
    waiting = reached(threads.width)
    if (absent := waiting & threads.real & ~threads.running).any():
        thread = int(absent.argmax())
        there = threads.running & (threads.group == threads.group[thread])
        text = (
            f"the barrier on line {line} is reached by {there.sum()} of {threads.size} threads: "
            f"by thread {threads.local[there.argmax()]}, but not by {threads.name(thread)}"
        )
        raise Fault("divergent barrier", "", line, text)
    threads.workgroup_epoch = threads.workgroup_epoch + waiting
    threads.subgroup_epoch = threads.subgroup_epoch + waiting


def _memory_step(state: State, line: Instruction) -> Step | None:
    values, threads, result, at = state.values, state.threads, line.result, line.line
    pointer = state.pointer
    if line.op == "Variable":
        return lambda: state.add_variable(line)
    match line.op, line.operands:
        case "Load", [source, *_]:
            return lambda: values.__setitem__(result, pointer(source).load(at, threads))
        case "Store", [target, value, *_]:
            return lambda: pointer(target).store(values[value], at, threads)
        case "CopyMemory", [target, source, *_]:
            return lambda: pointer(target).store(pointer(source).load(at, threads), at, threads)
        case "AccessChain" | "InBoundsAccessChain", [base, *path]:
            return lambda: values.__setitem__(result, pointer(base).follow([values[x] for x in path], at, threads))
        case "ArrayLength", [block, member]:

            def length() -> None:
                whole = pointer(block)
                count = (whole.region.size - whole.type.offsets[member]) // whole.type.members[member].stride
                values[result] = np.array([max(count, 0)], np.uint32)

            return length
        case "ControlBarrier", [scope, *_]:
            return lambda: _pass_barrier(threads, state.number(scope), at)
        case op, [target, _, _, *rest] if op.startswith("Atomic") and (change := ATOMICS.get(op[len("Atomic") :])):
            kind = {"AtomicLoad": READ, "AtomicStore": WRITE, "AtomicExchange": WRITE}.get(op, UPDATE)
            return lambda: values.__setitem__(
                result, pointer(target).update(kind, change, [values[x] for x in rest], at, threads)
            )
    return None


def _fragment_step(state: State, line: Instruction) -> Step | None:
    values, threads, at, name = state.values, state.threads, line.line, line.op.removeprefix("CooperativeMatrix")
    operands, stores = line.operands, name.startswith("Store")
    kind = state.type_of(operands[1]) if stores else state.types[line.type]

    def move(locate: Operation, *details: Value) -> Value:
        pointer = state.pointer(operands[0])
        places = locate(kind, pointer, *details, at, threads)
        if stores:
            return fragments.store(kind, pointer, places, values[operands[1]], at, threads)
        return fragments.load(kind, pointer, places, at, threads)

    def multiply(flags: str, *factors: Array) -> Value:
        fragments.leaders(kind, at, threads)
        state.trace.uses_matrix_units = True
        return fragments.multiply_add(list(map(state.type_of, operands[:3])), list(factors), flags, threads)

    match name, operands:
        case "LengthKHR", [fragment]:
            return _computing(state, line, np.array, [state.types[fragment].count], ())
        case "MulAddKHR", [_, _, _, *flags]:
            return _computing(state, line, multiply, "".join(flags), operands[:3])
        case "LoadKHR", [_, order, stride, *_]:
            return _computing(state, line, move, fragments.strided, (order, stride))
        case "StoreKHR", [_, _, order, stride, *_]:
            return lambda: move(fragments.strided, values[order], values[stride])
        case "LoadTensorNV" | "StoreTensorNV", [_, _, tensor, *rest] if "DecodeFunc" not in str(rest):
            views = rest[-1:] if "TensorView" in rest else []
            return lambda: values.__setitem__(
                line.result, move(fragments.in_tensor, values[tensor], any(values[each] for each in views))
            )
        case "ConvertNV", _:
            return _computing(state, line, lambda _, value: value, None, operands)
        case "TransposeNV", [source]:
            old = state.type_of(source)
            return _computing(state, line, lambda _, x: fragments.transposed(old, kind, x, threads), None, operands)
    return None


def _arithmetic_step(state: State, line: Instruction) -> Step | None:
    op, operands, kind = line.op, line.operands, state.types[line.type]
    if op == "CompositeExtract":
        return _computing(state, line, arithmetic.extract, state.type_of(operands[0]), operands)
    if op.startswith(SUBGROUP) and (function := subgroups.OPERATIONS.get(op.removeprefix(SUBGROUP))):
        return _computing(state, line, function, state.threads, operands[1:])
    if op == "ExtInst" and kind.kind == "Void":  # it prints
        return lambda: None
    if op == "ExtInst" and (function := library.FUNCTIONS.get(operands[1])):
        return _computing(state, line, function, kind, operands[2:])
    if function := arithmetic.OPERATIONS.get(op) or fragments.TENSOR_OPERATIONS.get(op):
        return _computing(state, line, function, kind, operands)
    return None


def step_for(state: State, line: Instruction) -> Step:
    if line.op in WITHOUT_EFFECT:
        return lambda: None
    if line.op == "SpecConstantOp":
        return step_for(state, line._replace(op=line.operands[0], operands=line.operands[1:]))
    if line.op.startswith("Type"):
        return lambda: state.add_type(line)
    if line.op.removeprefix("Spec") in ("Constant", "ConstantTrue", "ConstantFalse"):
        return lambda: state.add_constant(line)
    if line.op.startswith("CooperativeMatrix"):
        step = _fragment_step(state, line)
    else:
        step = _memory_step(state, line) or (_arithmetic_step(state, line) if line.type else None)
    if step is None:
        name = line.operands[1] if line.op == "ExtInst" else f"Op{line.op}"
        raise CannotSimulate(f"line {line.line} uses {name}, which the simulator does not know")
    return step
