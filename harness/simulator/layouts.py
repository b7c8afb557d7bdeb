"""Says which cells of a subgroup's fragment each lane holds, on real drivers.

Vulkan leaves that to the driver, so a shader that indexes a fragment may be right on one GPU and wrong on the next.
The layouts here were worked out from the lowering passes of Mesa and of AMD's compiler, LLPC, and from
NVIDIA's PTX manual.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from harness.arrays.precision import Array
from harness.simulator.listing import CannotSimulate

USE_A, USE_B, ACCUMULATOR = range(3)
AMD_SIDE = 16  # AMD's fragments all have this many rows and columns
WORD_BYTES = 4


class FragmentShape(NamedTuple):
    """The shape of a cooperative matrix, and the number of threads that hold it together."""

    team_size: int = 0
    rows: int = 0
    cols: int = 0
    use: int = USE_A


# Takes a fragment's shape and the bytes in one cell. Returns an array [element, lane] with the number of the cell that
# each lane holds in each of its elements, where the cells are counted row by row.
FragmentLayout = Callable[[FragmentShape, int], Array]


def _elements_and_lanes(shape: FragmentShape, length: int | None = None) -> tuple[Array, Array]:
    """Return the numbers of a lane's elements and of the lanes, shaped to broadcast to [element, lane].

    Without a `length`, the lanes share the cells evenly, and no cell is held twice.
    """
    if length is None:
        length, left_over = divmod(shape.rows * shape.cols, shape.team_size)
        if left_over:
            raise CannotSimulate(f"{shape.team_size} threads cannot share a {shape.rows}x{shape.cols} fragment evenly")
    return np.arange(length)[:, None], np.arange(shape.team_size)[None]


def row_by_row(shape: FragmentShape, cell_bytes: int) -> Array:
    """Divide the cells, taken row by row, into one run for each lane. This is the simulator's default."""
    element, lane = _elements_and_lanes(shape)
    return np.asarray(lane * len(element) + element)


def rdna3(shape: FragmentShape, cell_bytes: int) -> Array:
    """Give each lane a whole row of A or column of B, so that two or four lanes hold each of their cells.

    In the accumulator, the same element of 16 neighbouring lanes makes up one row.
    """
    if shape.use == ACCUMULATOR:
        element, lane = _elements_and_lanes(shape)
        return np.asarray(element * shape.team_size + lane)
    element, lane = _elements_and_lanes(shape, AMD_SIDE)
    line = lane % AMD_SIDE
    return np.asarray(line * AMD_SIDE + element if shape.use == USE_A else element * AMD_SIDE + line)


def rdna2(shape: FragmentShape, cell_bytes: int) -> Array:
    """Repeat RDNA 3's layout for 32 lanes, as AMD's own driver does when it emulates matrix units on RDNA 1 and 2.

    In a subgroup of 64, two lanes therefore hold each cell of the accumulator.
    """
    return np.tile(rdna3(shape._replace(team_size=32), cell_bytes), shape.team_size // 32)


def rdna4(shape: FragmentShape, cell_bytes: int) -> Array:
    """Give each lane consecutive cells of one row of A, or of one column of B or the accumulator."""
    element, lane = _elements_and_lanes(shape)
    # Each group of 16 lanes starts at a cell of its own. With 32 lanes each holds 8 cells, and with 64 each holds 4.
    line, position = lane % AMD_SIDE, np.array([0, 8, 4, 12])[lane // AMD_SIDE] + element
    return np.asarray(line * AMD_SIDE + position if shape.use == USE_A else position * AMD_SIDE + line)


def nvidia(shape: FragmentShape, cell_bytes: int) -> Array:
    """Deal out blocks of 8 rows, in which four lanes share a row, as the PTX manual gives for `mma` since Turing.

    A lane holds a pair of cells in each block, or four bytes of an operand, and B is transposed. The blocks go across
    first. That order was measured on an H200 for a 16-bit A and the accumulator, and is assumed for the others.
    """
    element, lane = _elements_and_lanes(shape)
    run = 2 if shape.use == ACCUMULATOR else WORD_BYTES // cell_bytes
    block, blocks_across = element // run, (shape.rows if shape.use == USE_B else shape.cols) // (4 * run)
    line, position = (
        block // blocks_across * 8 + lane // 4,
        (block % blocks_across * 4 + lane % 4) * run + element % run,
    )
    return np.asarray(position * shape.cols + line if shape.use == USE_B else line * shape.cols + position)


def intel(shape: FragmentShape, cell_bytes: int) -> Array:
    """Pack neighbouring cells into 32-bit words and deal those to the lanes in turn, as on Arc A and Xe2.

    A word of B runs down a column, and any other runs along a row.
    """
    element, lane = _elements_and_lanes(shape)
    cells_in_word = WORD_BYTES // cell_bytes
    word, position = element // cells_in_word * shape.team_size + lane, element % cells_in_word
    if shape.use == USE_B:
        return np.asarray((word // shape.cols * cells_in_word + position) * shape.cols + word % shape.cols)
    return np.asarray(word * cells_in_word + position)
