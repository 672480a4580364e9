"""Tests of bench/chart.py on a results file in the format of subband-bench."""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

chart = pytest.importorskip("chart", reason="matplotlib is not installed")

LINES = [
    "cpu/ht/tiles/lossless|MS/s|1|1|OpenJPH|1.00|1|1|an earlier run",
    "cpu/ht/tiles/lossless|MS/s|1234|9.049|OpenJPH|136.37|99.96|1300|Xeon",
    "gpu/ht/tiles/lossless|GS/s|0.5||||0.404|0.6|Xeon; H100",
]


@pytest.fixture
def run_chart(tmp_path, monkeypatch):
    header = re.search(r'"(row\\t.*)\\n"', Path(chart.__file__).with_name("report.cpp").read_text())[1]
    (tmp_path / "results").write_text("\n".join([header, *LINES]).replace("\\t", "\t").replace("|", "\t"))

    def main(*options):
        monkeypatch.setattr(sys, "argv", ["chart.py", str(tmp_path / "results"), *options])
        chart.main()

    return main


def test_table_shows_latest_result_of_each_case(run_chart, capsys):
    run_chart()
    assert capsys.readouterr().out.replace("\N{EN DASH}", "-").splitlines()[2:] == [
        "| `cpu/ht/tiles/lossless` | MS/s | 1234 (100-1300) | 9.05, OpenJPH | 136 |",
        "| `gpu/ht/tiles/lossless` | GS/s | 0.500 (0.40-0.60) |  |  |",
    ]


def test_chart_shows_only_measured_cases(run_chart, tmp_path):
    run_chart("--chart", str(tmp_path / "speed.svg"))
    texts = [text.text for text in ElementTree.parse(tmp_path / "speed.svg").iterfind(".//{*}text")]
    assert {"subband 1234 (136\N{MULTIPLICATION SIGN})", "OpenJPH 9.05", "subband 0.500"} < set(texts)
    assert [text for text in texts if text.endswith(("tiles", "slices", "frames"))] == ["Lossless HTJ2K tiles"] * 2
