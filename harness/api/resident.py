"""Work on arrays that stay on the device. Call these inside `turn`."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from harness.api.choosing import chosen, request
from harness.api.recording import THIS_THREAD, ArrayMemory, Resident
from harness.arrays.layout import ROW_ALIGNMENT, Layout
from harness.arrays.precision import PRECISIONS, Array, dtype_of
from harness.arrays.views import View, fits, layout_for, swap_last, whole_view
from harness.errors import BadInput, TooLarge, Unavailable
from harness.ops.copy import AXES, Copy, spelt
from harness.ops.problem import MAX_SIZE, Shape
from harness.planning.plan import Plan
from harness.runtime.vulkan.context import Allocation, Context
from harness.runtime.vulkan.executor import enqueue
from harness.runtime.vulkan.job import Schedule
from harness.system.text import byte_size


@contextlib.contextmanager
def turn(context: Context) -> Iterator[None]:
    """The device's turn for one call. What the call queued is then submitted, and nobody waits for it."""
    with context:
        yield
        context.submit()


def _allocation(context: Context, element: str, shape: Shape, reusable: bool, zeroed: bool) -> Allocation:
    layout = layout_for(element, shape)
    if layout.nbytes > context.info.max_buffer_bytes:
        need, most = byte_size(layout.nbytes), byte_size(context.info.max_buffer_bytes)
        raise TooLarge(f"an array of {shape} needs {need}; buffers on {context.info.name} hold {most}")
    return Allocation(context, layout.nbytes, reusable, zeroed and layout.cols != layout.pitch)


def new_array(context: Context, element: str, shape: Shape) -> Resident:
    """For the user to keep. Its memory is freed with it."""
    allocation = _allocation(context, element, shape, reusable=False, zeroed=True)
    if not THIS_THREAD.recording:
        allocation.region()
    return Resident(ArrayMemory(allocation), whole_view(element, shape))


def new_result(context: Context, element: str, shape: Shape) -> Resident:
    allocation, view = _allocation(context, element, shape, reusable=True, zeroed=True), whole_view(element, shape)
    recording = THIS_THREAD.recording
    return Resident(recording.new_result(view, allocation) if recording else ArrayMemory(allocation), view)


def uploaded(context: Context, values: Array, element: str, reusable: bool) -> Resident:
    allocation = _allocation(context, element, values.shape, reusable, zeroed=False)
    array = Resident(ArrayMemory(allocation), whole_view(element, values.shape))
    write(array, values)
    return array


def _as_stored(array: Resident, values: Array) -> Array | None:
    """`values` as [batch, rows, cols] in the order of the array's memory; None if that holds no plain rows."""
    view = array.view
    if view.is_transposed:
        view, values = view.changed(swap_last), swap_last(values)
    layout = layout_for(view.element.replace("bool", "u8"), view.shape)
    return values.reshape(layout.batch, layout.rows, layout.cols) if fits(view, layout) else None


def write(array: Resident, values: Array) -> None:
    """Takes values of the array's shape."""
    if not values.size:
        return
    array.memory.allocation.version += 1
    stored = _as_stored(array, values)
    if stored is None:
        with not_recording():
            copy_between(uploaded(array.context, values, array.view.element, reusable=True), array)
    else:
        array.context.stream.upload(stored, array.view.element, array.memory.allocation.buffer, array.view.offset_bytes)


def read(array: Resident) -> Array:
    view, dtype = array.view, dtype_of(array.view.element)
    if not view.span:
        return np.empty(view.shape, dtype)
    values = (
        swap_last(np.empty((*view.shape[:-2], *view.shape[:-3:-1]), dtype))
        if view.is_transposed
        else np.empty(view.shape, dtype)
    )
    download = functools.partial(
        array.context.stream.download, element=view.element, buffer=array.memory.allocation.buffer
    )
    if (stored := _as_stored(array, values)) is not None:
        download(stored, offset=view.offset_bytes)
        return values
    early = view.span.start % (ROW_ALIGNMENT // dtype.itemsize)
    cells = np.empty(early + len(view.span), dtype)
    download(cells.reshape(1, 1, -1), offset=(view.span.start - early) * dtype.itemsize)
    return view.within(cells[early:]).copy()


@contextlib.contextmanager
def not_recording() -> Iterator[None]:
    recording, THIS_THREAD.recording = THIS_THREAD.recording, None
    try:
        yield
    finally:
        THIS_THREAD.recording = recording


def require_ready(memory: ArrayMemory) -> None:
    if memory.awaits_graph:
        raise BadInput("this array is a result of a graph that has not run; call graph.run() first")


def dispatch(plan: Plan, operands: Sequence[Resident]) -> None:
    """Records the kernel if a graph is being made, and otherwise queues it. Each operand fits its layout."""
    launch, context, output = plan.launch, operands[0].context, plan.problem.output
    assert isinstance(plan.kernel, Schedule)
    packing = operands[1].packing_for(launch) if launch.packs_b and plan.kernel.packings else None
    if recording := THIS_THREAD.recording:
        return recording.add(plan.problem.op, launch, operands, output, packing)
    regions = [context.placeholder] * launch.bindings
    for index, (memory, view) in enumerate(operands):
        require_ready(memory)
        regions[index] = memory.allocation.region(view.offset_bytes)
    scratch = packing.allocation if packing else Allocation(context, launch.scratch_bytes)
    regions[-1] = scratch.region()
    version = operands[1].memory.allocation.version
    if packing and packing.version == version:
        launch = launch.packing_and_rest[1]
    enqueue(context, launch, regions)
    if packing:
        context.stream.submit()  # so that an error later in this call cannot drop it
        packing.version = version
    operands[output].memory.allocation.version += 1


@functools.lru_cache(maxsize=1024)
def _copy_problem(source: View, target: View) -> Copy:
    """With neighbouring axes merged wherever both sides allow it."""
    axes: list[tuple[int, int, int]] = []  # size and the two steps
    for size, *steps in zip(source.shape, source.steps, target.steps, strict=True):
        if axes and axes[-1][1:] == (size * steps[0], size * steps[1]) and size * axes[-1][0] <= MAX_SIZE:
            size *= axes.pop()[0]
        if size != 1:
            axes.append((size, steps[0], steps[1]))
    if len(axes) > AXES:
        raise Unavailable(f"a copy on the device takes {AXES} axes that cannot be merged, and this one has {len(axes)}")
    shape, source_steps, target_steps = zip(*[(1, 0, 0)] * (AXES - len(axes)), *axes, strict=True)
    return Copy(
        shape,
        PRECISIONS["f32"],
        source=spelt(source.start, source_steps),
        target=spelt(target.start, target_steps),
        source_type=source.element.replace("bool", "u8"),
        target_type=target.element.replace("bool", "u8"),
    )


def copy_between(source: Resident, target: Resident) -> None:
    """Broadcasts the source, and converts it to the target's type."""
    if source == target or not target.view.span:
        return
    if source.overlaps(target):
        source = copied(source, source.view.element)
    if source.view.shape != target.view.shape:
        source = source.changed(lambda cells: np.broadcast_to(cells, target.view.shape))
    _, plan = chosen(_copy_problem(source.view, target.view), request("auto", None, None, source.context))
    dispatch(plan, [Resident(each.memory, whole_view("u8", ())) for each in (source, target)])  # bound from the start


def copied(source: Resident, element: str) -> Resident:
    target = new_result(source.context, element, source.view.shape)
    copy_between(source, target)
    return target


def flattened(array: Resident) -> Resident:
    """A view with one axis, or a copy if no view can have one."""
    shape = (math.prod(array.view.shape),)
    if view := array.reshaped(shape):
        return view
    flat = new_result(array.context, array.view.element, shape)
    copy_between(array, flat.changed(lambda cells: cells.reshape(array.view.shape)))
    return flat


def _fitted(operand: Resident | Array, layout: Layout, context: Context) -> Resident:
    """The operand itself if it lies as the kernel expects, and otherwise a copy that does."""
    if isinstance(operand, Resident) and fits(operand.view, layout):
        return operand
    shape = operand.view.shape if isinstance(operand, Resident) else operand.shape
    if math.prod(shape[:-2]) != layout.batch:
        shape = (layout.batch, layout.rows, layout.cols)
    turned = swap_last if layout.transposed else lambda cells: cells
    if not isinstance(operand, Resident):
        return uploaded(context, turned(np.broadcast_to(operand, shape)), layout.element, reusable=True).changed(turned)
    stored = (*shape[:-2], *layout.stored) if layout.transposed else shape
    fitted = new_result(context, layout.element, stored).changed(turned)
    copy_between(operand, fitted)
    return fitted


def compute(
    plan: Plan,
    operands: Sequence[Resident | Array | None],
    context: Context,
    shape: Shape,
    element: str,
    out: Resident | None,
) -> Resident:
    """The operand in the output's place, if any, holds its first values."""
    problem = plan.problem
    if problem.is_empty:
        return out or new_result(context, element, shape)
    layout, first = problem.layouts[problem.output], operands[problem.output]
    bound = [
        _fitted(operand, each, context)
        for operand, each in zip(operands, problem.layouts, strict=False)
        if each is not layout and operand is not None
    ]
    if out and fits(out.view, layout) and not any(map(out.overlaps, bound)):
        target = out
    else:
        target = new_result(context, layout.element, shape)
    if first is not None:
        copy_between(first if isinstance(first, Resident) else uploaded(context, first, layout.element, True), target)
    bound.insert(problem.output, target)
    dispatch(plan, bound)
    if out:
        copy_between(target, out)
    return out or (target if element == layout.element else copied(target, element))
