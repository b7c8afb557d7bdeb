"""What a compiled shader declares, read from its disassembly."""

import operator
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from harness.errors import BadInput

OPERATIONS: dict[str, Callable[..., Any]] = {
    "IAdd": operator.add,
    "ISub": operator.sub,
    "IMul": operator.mul,
    "SNegate": operator.neg,
    "Not": operator.invert,
    "UDiv": operator.floordiv,
    "SDiv": lambda a, b: int(a / b),
    "UMod": operator.mod,
    "SMod": operator.mod,
    "ShiftLeftLogical": lambda a, b: a << b % 32,
    "ShiftRightLogical": lambda a, b: a % 2**32 >> b % 32,
    "ShiftRightArithmetic": lambda a, b: a >> b % 32,
    "Select": lambda test, a, b: a if test else b,
    **dict.fromkeys(("BitwiseAnd", "LogicalAnd"), operator.and_),
    **dict.fromkeys(("BitwiseOr", "LogicalOr"), operator.or_),
    "BitwiseXor": operator.xor,
    "LogicalNot": operator.not_,
    **dict.fromkeys(("IEqual", "LogicalEqual"), operator.eq),
    **dict.fromkeys(("INotEqual", "LogicalNotEqual"), operator.ne),
    **dict.fromkeys(("ULessThan", "SLessThan"), operator.lt),
    **dict.fromkeys(("ULessThanEqual", "SLessThanEqual"), operator.le),
    **dict.fromkeys(("UGreaterThan", "SGreaterThan"), operator.gt),
    **dict.fromkeys(("UGreaterThanEqual", "SGreaterThanEqual"), operator.ge),
    **dict.fromkeys(("UConvert", "SConvert"), int),
    "CompositeExtract": operator.getitem,
}
FLOAT_ENCODINGS = {"BFloat16KHR": "bf16", "Float8E4M3EXT": "e4m3", "Float8E5M2EXT": "e5m2"}
MAX_CONSTANT_ID = 255
SCOPE_SUBGROUP = 3


@dataclass(frozen=True)
class Fragment:
    """A cooperative matrix type. `use` is 0 for A, 1 for B and 2 for an accumulator."""

    element: str
    per_subgroup: bool
    rows: int
    cols: int
    use: int


@dataclass(frozen=True)
class Specialized:
    """A module with values for its specialization constants."""

    names: Mapping[str, int]  # every named integer constant, derived ones too
    workgroup: tuple[int, ...]
    shared_bytes: int
    private_bytes: int  # the largest array of one thread
    fragments: tuple[Fragment, ...]


class Module:
    def __init__(self, code: bytes, disassembly: str) -> None:
        self.code = code
        self.capabilities: list[str] = []
        self._results: dict[str, list[str]] = {}  # id -> opcode and operands, in order of definition
        self._names: list[tuple[str, str]] = []  # (id, name): `const uint A = B` gives one id two names
        self._decorations: dict[str, dict[str, int]] = {"SpecId": {}, "Binding": {}, "DescriptorSet": {}}
        self._offsets: dict[tuple[str, int], int] = {}
        self._local_size: list[str] = []
        for line in disassembly.splitlines():
            match line.split():
                case [result, "=", opcode, *operands] if opcode.startswith(
                    ("OpType", "OpConstant", "OpSpecConstant", "OpVariable")
                ):
                    self._results[result] = [opcode, *operands]
                case ["OpCapability", name]:
                    self.capabilities.append(name)
                case ["OpName", target, name]:
                    self._names.append((target, name.strip('"')))
                case ["OpDecorate", target, kind, value] if kind in self._decorations:
                    self._decorations[kind][target] = int(value)
                case ["OpMemberDecorate", target, member, "Offset", value]:
                    self._offsets[target, int(member)] = int(value)
                case ["OpExecutionMode" | "OpExecutionModeId", _, "LocalSize" | "LocalSizeId", *sizes]:
                    self._local_size = sizes

        ids = self._decorations["SpecId"]
        if any(number > MAX_CONSTANT_ID or self._bytes(self._results[r][1], {}) > 4 for r, number in ids.items()):
            raise BadInput(f"specialization constants must be 32 bits wide, with ids up to {MAX_CONSTANT_ID}")
        self.constant_ids = {name: ids[r] for r, name in dict(reversed(self._names)).items() if r in ids}
        self.workgroup_ids = [ids.get(size) for size in self._local_size]
        self.defaults = {number: self._literal(result) for result, number in ids.items()}
        self.bindings = set(self._decorations["Binding"].values())
        self.only_storage_buffers = not any(self._decorations["DescriptorSet"].values()) and all(
            self._results[variable][2] == "StorageBuffer"
            and self._results[self._pointee(variable)][0] == "OpTypeStruct"
            for variable in self._decorations["Binding"]
        )
        self.push_bytes = sum(self._bytes(each, self._values({})) for each in self._variables("PushConstant"))

    def _pointee(self, variable: str) -> str:
        return self._results[self._results[variable][1]][2]

    def _variables(self, *storage: str) -> list[str]:
        """The types of the variables in these storage classes."""
        return [self._pointee(r) for r, x in self._results.items() if x[0] == "OpVariable" and x[2] in storage]

    def _literal(self, result: str) -> int:
        opcode, kind, *value = self._results[result]
        if not value:
            return int(opcode.endswith("True"))
        if self._results[kind][0] == "OpTypeInt":
            return int(value[0], 0)
        number = float.fromhex(value[0]) if "x" in value[0] else float(value[0])
        return int(struct.unpack("I", struct.pack("f", number))[0])

    def _values(self, given: Mapping[int, int]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for result, (opcode, *operands) in self._results.items():
            if "Constant" not in opcode or self._results[operands[0]][0] == "OpTypeFloat":
                continue
            if result in self._decorations["SpecId"]:
                number = self._decorations["SpecId"][result]
                values[result] = given.get(number, self._literal(result))
            elif opcode.endswith(("Constant", "True", "False")):
                values[result] = self._literal(result)
            elif opcode.endswith("Composite"):
                values[result] = [values.get(part) for part in operands[1:]]
            elif opcode == "OpSpecConstantOp" and operands[1] in OPERATIONS:
                arguments = [values.get(x) if x[0] == "%" else int(x) for x in operands[2:]]
                if None in arguments:
                    continue
                try:
                    value = OPERATIONS[operands[1]](*arguments)
                except ZeroDivisionError:
                    raise BadInput(f"{dict(self._names).get(result, 'a constant')} divides by zero") from None
                except TypeError:  # arithmetic on vectors, which sizes nothing
                    continue
                unsigned = self._results[operands[0]] == ["OpTypeInt", "32", "0"]
                values[result] = value % 2**32 if unsigned else value
        return values

    def _bytes(self, kind: str, values: Mapping[str, Any]) -> int:
        match self._results[kind]:
            case ["OpTypeInt" | "OpTypeFloat", bits, *_]:
                return int(bits) // 8
            case ["OpTypeVector" | "OpTypeMatrix", part, count]:
                return self._bytes(part, values) * int(count)
            case ["OpTypeArray", part, length]:
                if values.get(length, 0) < 1:
                    raise BadInput("these parameters leave an array with no elements")
                return int(self._bytes(part, values) * values[length])
            case ["OpTypeStruct", *members]:
                end = 0
                for index, member in enumerate(members):
                    end = max(end, self._offsets.get((kind, index), end) + self._bytes(member, values))
                return end
        return 4

    def _element(self, kind: str) -> str:
        opcode, bits, *rest = self._results[kind]
        if opcode == "OpTypeInt":
            return f"{'s' if rest == ['1'] else 'u'}{bits}"
        return FLOAT_ENCODINGS.get(rest[0], rest[0]) if rest else f"f{bits}"

    def named_values(self, given: Mapping[int, int]) -> dict[str, int]:
        values = self._values(given)
        return {name: int(values[r]) for r, name in self._names if isinstance(values.get(r), int)}

    def specialize(self, given: Mapping[int, int]) -> Specialized:
        """`given` maps constant ids to values."""
        values = self._values(given)
        fragments = tuple(
            Fragment(self._element(x[1]), values[x[2]] == SCOPE_SUBGROUP, *(values[each] for each in x[3:6]))
            for x in self._results.values()
            if x[0] == "OpTypeCooperativeMatrixKHR"
        )
        return Specialized(
            self.named_values(given),
            tuple(values[size] if size[0] == "%" else int(size) for size in self._local_size),
            sum(self._bytes(each, values) for each in self._variables("Workgroup")),
            max((self._bytes(each, values) for each in self._variables("Function", "Private")), default=0),
            fragments,
        )
