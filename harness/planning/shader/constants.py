"""A shader's parameters and specialization constants, and the names that its header's expressions see."""

import functools
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

from harness.arrays.layout import ceil_div
from harness.arrays.precision import PRECISIONS
from harness.errors import BadInput, Unavailable, require_known
from harness.planning.shader import requirements
from harness.planning.shader.capabilities import require_capabilities
from harness.rungs.expressions import Scope
from harness.rungs.header import Header, Settings, parameter, parameter_value
from harness.rungs.rung import Rung
from harness.rungs.shaders import compile_for_default_subgroup_size, compile_shader, defines_for
from harness.rungs.spirv import Module, bits_float, float_bits
from harness.runtime.interface import Interface
from harness.runtime.vulkan.info import DeviceInfo, MatrixShape

# Assumed for a device whose cores nobody has counted. It is about what a laptop's GPU has.
DEFAULT_CORES = 16
SUBGROUP_SIZE, MATRIX_SHAPE = "SUBGROUP_SIZE", ("CM", "CN", "CK")
SUM_CELLS = "SUM_CELLS"  # the header's name for the number of cells of an accumulator that one lane holds
ROW_RUN = "ROW_RUN"  # the name for how many consecutive cells of a lane lie in one row; see docs/reference/rungs.md

# Takes a device, one of its matrix shapes and a subgroup size, and returns a number of cells.
CellCounter = Callable[[DeviceInfo, MatrixShape, int], int]


def even_share(device: DeviceInfo, shape: MatrixShape, lanes: int) -> int:
    """Return the cells of an accumulator in each lane, if no cell is held twice."""
    return ceil_div(shape.m * shape.n, lanes)


def unknown_row_run(device: DeviceInfo, shape: MatrixShape, lanes: int) -> int:
    """Return the ROW_RUN that promises nothing about the layout of a fragment."""
    return 0


def nvidia_row_run(device: DeviceInfo, shape: MatrixShape, lanes: int) -> int:
    """Return the ROW_RUN that NVIDIA's driver has for square fragments of 16. It holds in the simulator too."""
    return 4 if (shape.m, shape.n, shape.k) == (16, 16, 16) and lanes <= 64 else 0


class FragmentFacts(NamedTuple):
    """The functions that tell how a device divides a fragment among the lanes. Each is called only if it is needed."""

    sum_cells: CellCounter = even_share
    row_run: CellCounter = unknown_row_run


USUAL_FRAGMENTS = FragmentFacts()


@functools.lru_cache(maxsize=1024)
def _named_values(module: Module, bits_by_id: tuple[tuple[int, int], ...]) -> dict[str, Any]:
    """Return the values of a shader's named constants, given pairs of a constant's id and its bits."""
    bits = module.defaults | dict(bits_by_id)
    floats = {
        name: bits_float(bits[number]) for name, number in module.constant_ids.items() if number in module.float_ids
    }
    return module.named_values(dict(bits_by_id)) | floats


def constant_id(module: Module, key: str) -> int | None:
    """Return the id of the specialization constant that a header's key gives by name or by number, if there is one."""
    number = int(key) if key.isdecimal() and len(key) < 10 else module.constant_ids.get(key)
    return number if number in module.defaults else None


def require_switches(header: Header, interface: Interface, constant_names: Container[str]) -> None:
    """Raise Unavailable if the problem has an option that neither a constant nor the header's expressions convey."""
    for name, value in interface.switches.items():
        is_handled = name in constant_names or name.lower() in header.only or header.mentions & {name, name.lower()}
        if value and not is_handled:
            raise Unavailable(f"has no {name} constant, so it cannot take that option")


class Constants:
    """A shader that is compiled for some settings, with the values of its parameters and constants.

    If there is no device, the settings must hold every value that a device would decide.
    """

    def __init__(
        self,
        rung: Rung,
        interface: Interface,
        settings: Settings,
        device: DeviceInfo | None,
        fragments: FragmentFacts = USUAL_FRAGMENTS,
    ) -> None:
        self._rung, self._interface, header = rung, interface, rung.header
        self._further_variables = interface.further_variables
        self._device_variables = {"CORES": (device.cores if device else 0) or DEFAULT_CORES}
        defaults: dict[str, float] = {}
        outer_names = {**self._device_variables, **self._further_variables, **interface.variables}
        for name, value in header.parameters.items():
            defaults[name] = parameter_value(value, Scope(rung.path, {**outer_names, **defaults, **settings}))
        # The values by name: first the header's defaults, to which the settings and the device's values are added.
        self.values: dict[str, Any] = {**header.whole_defines, **defaults}
        for name in settings.keys() & header.whole_defines:
            parameter(settings[name])  # raises unless it is a whole number in range
        if device and SUBGROUP_SIZE in header.mentions:
            self.values.setdefault(SUBGROUP_SIZE, device.subgroup_size)
        known = {**self._device_variables, **self._further_variables, **interface.variables, **self.values, **settings}
        self.defines = defines_for(rung, interface.precision, interface.macros, known)
        self.module = compile_shader(rung, self.defines)
        if device and device.subgroups_vary and self._uses(SUBGROUP_SIZE):
            self.module = compile_for_default_subgroup_size(rung, self.defines)
        # The shaders of a chain share its constants and settings. `chains` refuses any that none of them has.
        keys = [key for key in header.constants if not rung.is_part or constant_id(self.module, key) is not None]
        self._set_by_header = {self._id_of(key): header.constants[key] for key in keys}

        self.values |= settings
        if device:
            require_capabilities(self.module, device)
            self._choose_device_values(device, fragments)
        self.settable = self._settable_names()
        if device and not rung.is_part:
            require_known(f"parameter of {rung.name}", settings, self.settable)
        for name, value in settings.items():
            if rung.is_part and name not in self.settable:
                continue
            is_float = self.module.constant_ids.get(name) in self.module.float_ids
            if not (is_float or isinstance(header.parameters.get(name), float)):
                parameter(value)
        self.bits_by_id: dict[int, int] = {}  # the bits of each specialization constant that is set, by its id
        self.pushed: dict[str, int] = {}  # the header's [pushed] parameters, which the caller fills in
        self._specialize()

    def _id_of(self, key: str) -> int:
        """Return the id of the specialization constant that a header's key gives by name or by number."""
        number = constant_id(self.module, key)
        if number is None:
            raise BadInput(f"{self._rung.path}: the header sets {key}, which is not a specialization constant")
        return number

    def _uses(self, name: str) -> bool:
        """Return whether the shader has a constant of this name, or its header mentions the name."""
        return name in self.module.constant_ids or name in self._rung.header.mentions

    def _choose_device_values(self, device: DeviceInfo, fragments: FragmentFacts) -> None:
        """Set the subgroup size and the fragments' shape and layout if the rung uses them, or raise Unavailable."""
        if self._uses(SUBGROUP_SIZE):
            requirements.require_subgroup_size(self.values.setdefault(SUBGROUP_SIZE, device.subgroup_size), device)
        if "CooperativeMatrixKHR" in self.module.capabilities and all(map(self._uses, MATRIX_SHAPE)):
            types = PRECISIONS["f16"] if self._rung.header.emulated else self._interface.matrix_types
            shapes = device.matrix_shapes_for(types or self._interface.precision)
            choices = [dict(zip(MATRIX_SHAPE, (shape.m, shape.n, shape.k), strict=True)) for shape in shapes]
            matching = [choice for choice in choices if self._agrees_with(choice)]
            if not matching:
                raise Unavailable(f"CM, CN and CK must be a shape of the device: {', '.join(map(str, shapes))}")
            self.values |= matching[0]
            shape, lanes = shapes[choices.index(matching[0])], self.values.get(SUBGROUP_SIZE, device.subgroup_size)
            if SUM_CELLS in self._rung.header.mentions:
                self._device_variables[SUM_CELLS] = fragments.sum_cells(device, shape, lanes)
            if ROW_RUN in self.module.constant_ids and self.values.get(ROW_RUN) != 0:
                run = fragments.row_run(device, shape, lanes)
                if self.values.setdefault(ROW_RUN, run) != run:
                    raise Unavailable(f"ROW_RUN must be 0 or the device's own value, which is {run}")

    def _agrees_with(self, choice: Mapping[str, int]) -> bool:
        """Return whether each of these names either has no value yet, or already has this one."""
        return all(self.values.get(name, value) == value for name, value in choice.items())

    def _settable_names(self) -> list[str]:
        """Return the names of the parameters that a user may set."""
        header, ids = self._rung.header, self.module.constant_ids
        fixed = {*self._interface.switches, "PASS", *(self._interface.variables if header.is_foreign else ())}
        constants = [name for name in sorted(ids, key=ids.__getitem__) if name not in fixed]
        free = [name for name in constants if ids[name] not in self._set_by_header]
        from_device = (name for name in (SUBGROUP_SIZE, *MATRIX_SHAPE) if name in self.values and name not in ids)
        used = (name for name in from_device if name in header.mentions)
        return list(dict.fromkeys([*free, *header.whole_defines, *header.parameters, *used, *header.pushed]))

    def _bits(self, number: int, value: float | str, scope: Scope) -> int:
        """Evaluate a value, and return it as the bits of the constant with this id."""
        return float_bits(scope.number(value)) if number in self.module.float_ids else scope(value)

    def _specialize(self) -> None:
        """Set the constants from the problem's switches, then the parameters, and then the header's expressions."""
        header, ids = self._rung.header, self.module.constant_ids
        if not self._rung.is_part:
            require_switches(header, self._interface, ids)
        empty_scope = Scope(self._rung.path, {})
        for name, setting in {**self._interface.switches, **self.values}.items():
            if name in ids:
                self.bits_by_id[ids[name]] = self._bits(ids[name], setting, empty_scope)
        for number, text in self._set_by_header.items():
            self.bits_by_id[number] = self._bits(number, text, self.scope())

    def _shader_values(self) -> dict[str, Any]:
        """Return the values of the shader's named constants, or raise Unavailable if they cannot be computed."""
        try:
            return _named_values(self.module, tuple(self.bits_by_id.items()))
        except BadInput as error:
            raise Unavailable(f"these parameters are impossible: {error}") from None

    def names(self) -> dict[str, Any]:
        """Return the value of every name that the header's expressions can use.

        A shader's constant may have the name of one of the problem's sizes. The name then means the constant. It means
        the size if the header sets that constant, or if the shader was written for another interface or a user's op.
        """
        header, variables = self._rung.header, self._interface.variables
        overriding: Mapping[str, float] = {name: variables[name] for name in header.constants if name in variables}
        if header.is_foreign or self._rung.op_file:
            overriding = self._further_variables | variables
        outer_names = {**self._device_variables, **self._interface.push.values, **self._further_variables, **variables}
        return {**outer_names, **self.values, **self._shader_values(), **overriding, **self.pushed}

    def scope(self) -> Scope:
        return Scope(self._rung.path, self.names())

    def parameters(self) -> dict[str, Any]:
        """Return the current value of every parameter that a user may set."""
        values = {**self.values, **self._shader_values(), **self.pushed}
        return {name: values[name] for name in self.settable}
