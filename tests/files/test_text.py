"""Delimited text as people save it."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.errors import SpecError
from tests.files.reading import assert_holds, codes, read, refusal

HEADER, ROWS = "time,heater,temp\n", "0,1.5,20.25\n0.5,1200.5,-20.5\n1,0,21.125\n1.5,2.5,22\n"
CSV = HEADER + ROWS
COLUMNS = {
    "time": [0, 0.5, 1, 1.5],
    "heater": [1.5, 1200.5, 0, 2.5],
    "temp": [20.25, -20.5, 21.125, 22],
}
GERMAN = CSV.replace(",", ";").replace(".", ",")
nan = np.nan

SAME = {
    "plain": CSV,
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "double spaced": CSV.replace("\n", "\r\r\n"),
    "no last line end": CSV.rstrip(),
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "bars": CSV.replace(",", "|"),
    "blanks": CSV.replace(",", " \t  ").replace("\n", "\n  "),
    "padded": CSV.replace(",", " , "),
    "quoted": re.sub(r"([^,\n]+)", r'"\1"', CSV),
    "whole lines quoted": re.sub(r"(.+)", r'"\1"', CSV),
    "whole lines quoted, with quotes": re.sub(r"(.+)", r'"\1";;', CSV.replace("temp", '""temp""')),
    "decimal comma": GERMAN,
    "decimal comma and blanks": GERMAN.replace(";", " "),
    "decimal comma in quotes": re.sub(r"([^;\n]+)", r'"\1"', GERMAN).replace(";", ","),
    "thousands": CSV.replace("1200.5", '"1,200.5"'),
    "thousands points": GERMAN.replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200"),
    "exponent with a point": GERMAN.replace("1,5;2,5;22", "1,5;2,5;2,2E+01"),
    "fortran": CSV.replace("1200.5", "1.2005D+03").replace("-20", "−20").replace(",22", ",+22"),
    "title": "Rig 4, second run\n\n" + CSV,
    "padded title": "Rig 4,,\n,,\n" + CSV,
    "metadata": "Operator,someone\nRate,1000\n2024-01-31\n\n" + CSV,
    "groups": "Clock,Signals,\n" + CSV,
    "units": HEADER + "s,%,°C\n" + ROWS,
    "rule": HEADER + "----,----,----\n" + ROWS,
    "comments": "# rig 4\n" + CSV.replace("\n1,0", "\n# lid opened, briefly\n1,0"),
    "comment below the first row": CSV.replace("\n0.5", "\n% go\n0.5"),
    "savetxt": "# " + CSV.replace(",", " "),
    "sep line": "sep=;\n" + CSV.replace(",", ";"),
    "empty rows": CSV.replace("\n1,0", "\n\n  \n,,\n1,0") + ",,\n\n",
    "trailing separators": CSV.replace("\n", ",\n"),
    "some trailing separators": CSV.replace("22\n", "22,,\n"),
    "labels": "time,heater,temp,mode\n" + ROWS.replace("\n", ",auto\n"),
    "unit in each cell": HEADER + ROWS.replace("\n", " °C\n"),
    "footer": CSV + "End of log\n",
    "zeros after a power cut": CSV + "\0" * 50,
    "newest first": HEADER + "".join(ROWS.splitlines(True)[::-1]),
}


@pytest.mark.parametrize("name", SAME)
def test_every_way_of_saving_gives_the_same_numbers(name):
    record = read(SAME[name])
    assert_holds(record, COLUMNS)
    assert record.sample_time == 0.5


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_names_keep_their_letters(encoding):
    record = read("Wärme (°C);µ\n1;2\n3;4\n".encode(encoding))
    assert list(record.columns) == ["Wärme (°C)", "µ"]
    assert record.units == {"Wärme (°C)": "°C"}


@pytest.mark.parametrize(
    "header",
    [
        "t,flux\ns,mg/(m^2 s)",
        "t,flux\n(s),(mg/(m^2 s))",
        "t,flux [mg/(m^2 s)]",
        "t,flux (mg/(m^2 s))",
        "t,flux mg/(m^2 s)",
        "t,Room:flux [mg/(m^2 s)](TimeStep)",
    ],
)
def test_a_unit_keeps_its_brackets(header):
    assert list(read(f"{header}\n0,5\n1,6\n").units.values())[-1] == "mg/(m^2 s)"


def test_one_quoted_column_with_decimal_commas_is_not_split():
    assert_holds(read('"y"\n"1,5"\n"2,25"\n'), {"y": [1.5, 2.25]})


def test_the_answer_says_how_the_file_was_read():
    record = read(f"Rig 4\n{HEADER}s,%,°C\n{ROWS}".replace(",", ";").replace(".", ","))
    expected = {"delimiter": ";", "decimal": ",", "header_line": 2, "first_line": 4}
    assert record.read_as.items() >= expected.items()
    assert record.units == {"time": "s", "heater": "%", "temp": "°C"}


@pytest.mark.parametrize("word", ["", "NaN", "n/a", "NULL", "-", "#N/A", "#DIV/0!", '""', " "])
@pytest.mark.parametrize("value", ["1.5", "1200.5"])
def test_spellings_of_missing(word, value):
    record = read(CSV.replace(f",{value},", f",{word},"))
    heater = [nan if x == float(value) else x for x in COLUMNS["heater"]]
    assert_holds(record, COLUMNS | {"heater": heater})
    assert "missing_values" in codes(record)


@pytest.mark.parametrize(
    ("text", "words", "options", "columns"),
    [
        ("a,b\n1,2\n3,ERR\n5,6\n", "Line 3 has 'ERR' for 'b'.*`missing`", {"missing": ["ERR"]},
         {"a": [1, 3, 5], "b": [2, nan, 6]}),
        ("a,b\n1,x2\n3,4\n5,6\n", "Line 2.*`ignore`", {"ignore": ["b"]}, {"a": [1, 3, 5]}),
        ("a,b\n1,2\n3,inf\n5,6\n", "Line 3", {"missing": ["inf"]},
         {"a": [1, 3, 5], "b": [2, nan, 6]}),
        ("a\tb\n1,234\t5\n2,500\t6\n", "'1,234'.*`decimal`", {"decimal": "."},
         {"a": [1234, 2500], "b": [5, 6]}),
        ("a;b\n1.234;5\n980;6\n", "'1.234'.*`decimal`", {"decimal": ","},
         {"a": [1234, 980], "b": [5, 6]}),
        ("a;b\n1.234;0,5\n2.125;6\n", "`decimal`", {"decimal": ","},
         {"a": [1234, 2125], "b": [0.5, 6]}),
        ("y\n1,5\n2,25\n", "`delimiter`", {"delimiter": "semicolon"}, {"y": [1.5, 2.25]}),
        ("y\n1\n\n3\n4\n", "Line 3.*`empty_rows`", {"empty_rows": "missing"},
         {"y": [1, nan, 3, 4]}),
        ("a,b\n1,2\n3,4\nTotal,6\n", "Line 4.*`skip_footer`", {"skip_footer": 1},
         {"a": [1, 3], "b": [2, 4]}),
        ("x,101\n1,2\n3,4\n", "`header`", {"header": True}, {"x": [1, 3], "101": [2, 4]}),
        ("rate,50\n1,2\n3,4\n", "`skip_rows`", {"skip_rows": 1},
         {"column1": [1, 3], "column2": [2, 4]}),
    ],
)  # fmt: skip
def test_a_doubt_names_the_option_that_settles_it(text, words, options, columns):
    assert re.search(words, refusal(text))
    assert_holds(read(text, **options), columns)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        ("Heater 1 (%), Heater 2 (%)\n", "no rows"),
        (CSV + CSV, "Line 6 repeats the header"),
        (CSV.replace("1200.5", "1,200.5"), "Line 3 has 4 cells"),
        ("a b c\n1 2 3\n4 5\n6 7 8\n9 1 2\n", "Line 3 has 2 cells"),
        ("a,b\n1,5,2,5\n2,5,3,5\n", "2 names.*4 values"),
        (b"\x1f\x8b\x08", "Unpack"),
        ('u,y,note\n1,2,"lid\n3,4,x\n5,6,off"\n', "quote on line 2"),
        ("time,y\n10h00,1\n10h01,2\n10h05,3\n", "'time' cannot be read.*`sample_time`"),
        (b"%PDF-1.7", "formats"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(text, words):
    assert re.search(words, refusal(text))


def test_what_lies_far_below_the_first_rows_is_still_seen():
    rows = "1;0\n" * 5000
    assert read(f"a;b\n{rows}2;0,5\n").columns["b"][-1] == 0.5
    assert "Line 5004 has 'ERR'" in refusal(f"a;b\n{rows}# remark\n\n2;ERR\n")


def test_a_last_line_that_was_cut_short_gives_no_false_value():
    record = read(CSV + "2,12")
    np.testing.assert_array_equal([v[-1] for v in record.columns.values()], [2, nan, nan])
    assert "short_rows" in codes(record)


def test_names_are_made_where_they_are_absent_or_repeated():
    assert list(read(ROWS).columns) == ["column1", "column2", "column3"]
    assert list(read(',y,y,"two\nlines"\n0,1,2,3\n').columns) == [
        "column1",
        "y",
        "y_2",
        "two lines",
    ]
    assert_holds(read(",0\n0,5.5\n1,6.5\n"), {"column1": [0, 1], "0": [5.5, 6.5]})


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Time (s)   Heater 1\n0   5\n1   6\n2   4\n", ["Time (s)", "Heater 1"]),
        ("time y\n2024-01-31 10:00:00 5\n2024-01-31 10:00:01 6\n", ["column1", "time", "y"]),
        ("time,y\n0 days 23:59:59,5\n1 days 00:00:00,6\n", ["time", "y"]),
        ("x-axis,1\nsecond,Volt\n0,0.5\n1,0.6\n", ["x-axis", "1"]),
        ("Rig 4, run 2\nt,V\n0,0.5\n1,0.6\n", ["t", "V"]),
    ],
)
def test_headers_that_do_not_line_up_with_their_rows(text, names):
    record = read(text)
    assert (list(record.columns), record.sample_time) == (names, 1)


@pytest.mark.parametrize(("top", "end"), [("time,flow (l),y,\n", ","), ("Second run\n", "")])
def test_the_blank_within_a_time_is_no_separator(top, end):
    record = read(top + "".join(f"2024-01-30 1{k}:00:00,2.5,{k}{end}\n" for k in range(5)))
    assert (len(record.columns), record.sample_time) == (3, 3600)


def test_bytes_of_no_usual_encoding_spoil_only_a_name(monkeypatch):
    monkeypatch.setattr("bs4.dammit.chardet_module", None)
    assert list(read(b"u\x81,y\n1,2\n3,4\n").columns["y"]) == [2, 4]


def test_options_override_guesses():
    record = read("温度:b\n1:2\n".encode("shift_jis"), delimiter=":", encoding="shift_jis")
    assert_holds(record, {"温度": [1], "b": [2]})
    assert_holds(read("a;b\n1;-99,9\n2;3\n", missing=["-99.9"]), {"a": [1, 2], "b": [nan, 3]})


def test_switches_are_numbers():
    assert_holds(read("y,pump\n1,ON\n2,off\n3,\n"), {"y": [1, 2, 3], "pump": [1, 0, nan]})


def test_suspicious_channels_are_named():
    live = np.random.default_rng(0).normal(20, 1, (5, 400)).round(3)
    live[1, 7], live[2, 9], live[3, 300:] = -999.9, 500, 20
    table = np.column_stack([*live, live[0], np.ones(400)])
    rows = "\n".join(",".join(map(str, row)) for row in table)
    record = read(f"good,dead,spike,stuck,fine,copy,flat\n{rows}")
    named = [(w.code, re.search("'(.*?)'", w.message)[1]) for w in record.warnings]
    doubtful = [("suspicious_channel", name) for name in ("dead", "spike", "stuck", "copy")]
    assert named == [("constant_channel", "flat"), *doubtful]


_CELLS = [
    "1",
    "2.5",
    "1,5",
    "",
    "a",
    "t",
    '"',
    "#",
    "nan",
    "1e999",
    "12:30",
    "1/2/2024",
    "on",
    "5 V",
    "u:1",
    "y = 2",
    "tag",
    "value",
]


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from(_CELLS), st.sampled_from(",,;\t \n\n\n")), max_size=30))
def test_any_text_is_read_or_refused(pieces):
    try:
        record = read("".join(cell + end for cell, end in pieces))
    except SpecError:
        return
    assert len({len(values) for values in record.columns.values()} - {0}) == 1
    assert not any(np.isinf(values).any() for values in record.columns.values())
