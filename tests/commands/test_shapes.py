from pathlib import Path

import pytest

from harness.cli.shape_files import read_shapes
from harness.cli.shapes import parse_shape
from harness.errors import BadInput
from harness.ops.gemm import OP


def read(text):
    Path("shapes.csv").write_bytes(text.encode())
    found = read_shapes(Path("shapes.csv"), OP)
    return [tuple(each) if each.dtype else each[:2] for each in found]


@pytest.mark.parametrize(
    "text",
    [
        "M,N,K\n4096,8,16\n1,2,3\n",
        "\ufeffm;n;k\r\n4096;8;16\r\n\r\n;;\r\n1;2;3",
        "sep=;\nM;N;K\n4096,00;8;16\n1;2;3\n",
        'My layers,,,\n\n,K,N,M,note\n,16,8,4096,"a, b"\n,3,2,1,\n',
        'M\tN\tK\n4 096\t8.0\t16\n"1"\t2\t3\n',
        ' M , N , K \r"4,096", 8 ,16\r# a remark\r1,2,3\r',
        "4096,8,16\n1,2,3\n",
        "M,N,K\n4096,8,16\nM,N,K\n1,2,3\n",
    ],
)
def test_a_file_as_spreadsheets_save_it(text):
    assert read(text) == [((4096, 8, 16), {}), ((1, 2, 3), {})]


def test_options_in_columns():
    assert read("M;N;K;Batch;trans-a;b_t;Alpha\n1;2;3;4;TRUE;no;0,5\n") == [
        ((1, 2, 3), {"batch": 4, "trans_a": True, "trans_b": False, "alpha": 0.5})
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no row that names"),
        ("rows,cols\n1,2\n", "no row that names"),
        ("layer,M,N,K\na,1,2,3\nTotal,1,2,3\n", "totals"),
        ("M,N,K\n", "holds 0 shapes"),
        ("M,N,K,m\n1,2,3,4\n", "two columns named m"),
        ("M,N,K\n1,2\n", ":2: '' is not a size"),
        ("M,N,K\n\n1,2,3.5\n", ":3: '3.5' is not a size"),
        ("M;N;K\n1.024;2;3\n", "thousands or decimals"),
        ("M,N,K\n4,096,2,3\n", "4 cells under 3 columns"),
        ("M,N,K,trans_a\n1,2,3,maybe\n", "true or false"),
        ("M,N,K\n" + "1,2,3\n" * 10001, "10000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_read_says_why(text, words):
    with pytest.raises(BadInput, match=words):
        read(text)


def test_shapes_on_the_command_line():
    assert [parse_shape(text, OP) for text in ("8", "1X2x3", "2^3x1x1")] == [(8, 8, 8), (1, 2, 3), (8, 1, 1)]
