import csv
import io
import zipfile
from datetime import date

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from visattn.errors import VisattnError
from visattn.stimuli.trials import TrialRow, get_ignored_objects, read_trials

TABLE = """left,right,target,ignore,note
in/a.png,in/b.png,tape,box|red cup,near
in/b.png,,caf\xe9,,
"""


@pytest.fixture
def read_table(tmp_path):
    (tmp_path / "in").mkdir()
    for name in "ab":
        (tmp_path / "in" / f"{name}.png").touch()

    def read_text(text, encoding="utf-8"):
        (tmp_path / "trials.csv").write_bytes(text.encode(encoding))
        return read_trials(tmp_path / "trials.csv")

    return read_text


def get_parsed_values(table):
    return [
        (trial.left, trial.right, trial.target, trial.ignore, trial.cells[4:])
        for trial in table.trials
    ]


def test_standard_table_is_parsed(read_table, tmp_path):
    path_a, path_b = tmp_path / "in" / "a.png", tmp_path / "in" / "b.png"
    table = read_table(TABLE)
    assert table.columns == ("left", "right", "target", "ignore", "note")
    first_cells = ("in/a.png", "in/b.png", "tape", "box|red cup", "near")
    assert table.trials == [
        TrialRow(2, path_a, path_b, "tape", ("box", "red cup"), first_cells),
        TrialRow(3, path_b, None, "caf\xe9", None, ("in/b.png", "", "caf\xe9", "", "")),
    ]


def test_example_replaces_target(read_table, tmp_path):
    (trial,) = read_table("Title\nEXAMPLE;left\nin\\b.png;in/a.png").trials
    assert (trial.example, trial.target) == (tmp_path / "in" / "b.png", "")


VARIANTS = {
    "byte-order mark": "\ufeff" + TABLE,
    "semicolons": TABLE.replace(",", ";").replace("|", ","),
    "tabs": TABLE.replace(",", "\t"),
    "CRLF": TABLE.replace("\n", "\r\n"),
    "no final newline": TABLE.rstrip(),
    "letter case": TABLE.replace("left", "LEFT").replace("target", "Target"),
    "spaces": TABLE.replace(",", " , "),
    "quotes": TABLE.replace("box|red cup", ' "box, red cup" '),
    "empty rows": TABLE.replace("\n", "\n\n,,,,\n"),
    "title": "Pilot; left, then right\n\n" + TABLE,
    "trailing columns": TABLE.replace("\n", ",,\n"),
    "leading column": "".join("," + line for line in TABLE.splitlines(keepends=True)),
    "short rows": TABLE.replace(",,\n", "\n"),
    "backslashes": TABLE.replace("/", "\\"),
    "CR": TABLE.replace("\n", "\r"),
    "CR CR LF": TABLE.replace("\n", "\r\r\n"),
    "title with a stray quote": '"Pilot, left target\n' + TABLE,
    "separator line": "sep=;\n" + TABLE.replace(",", ";"),
    "trailing separator below the header": TABLE.replace("\n", ",\n").replace("note,", "note"),
    "upper-case paths": TABLE.replace("in/a.png", "IN/A.PNG"),
    "Python list": TABLE.replace("box|red cup", "\"['box', 'red cup']\""),
    "R vector": TABLE.replace("box|red cup", '"c(""box"", ""red cup"")"'),
    "line break between names": TABLE.replace("box|red cup", '"box\nred cup"'),
    "decomposed accent": TABLE.replace("\xe9", "e\u0301"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_spreadsheet_variants_parse_identically(read_table, variant):
    assert get_parsed_values(read_table(VARIANTS[variant])) == get_parsed_values(read_table(TABLE))


def test_original_headers_and_line_numbers_are_preserved(read_table):
    table = read_table('Title\n,Target,Note,Left\n0,box,"two\nlines",in/a.png\n\n1,box,,in/a.png\n')
    assert table.columns == ("", "Target", "Note", "Left")
    assert table.trials[0].cells == ("0", "box", "two\nlines", "in/a.png")
    assert [(trial.line, trial.right, trial.ignore) for trial in table.trials] == [
        (3, None, None),
        (6, None, None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "is empty"),
        ("left,target\n,\n", "line 1: there are no trials"),
        ("Title\nleft;goal\nin/a.png;box", "line 2: no column named target. Found: 'left', 'goal'"),
        ("in/a.png,box", "line 1: no column named left or target"),
        ("left,target,Left\nin/a.png,box,x", "line 1: the column 'left' appears more than once"),
        ("left,target\n\n,box", "line 3: the left cell is empty"),
        ("left,target\nin/a.png", "line 2: the target cell is empty"),
        ("left,example,target\nin/a.png", "line 2: the target and example cells are empty"),
        ("left,example\nin/a.png,c.png", r"line 2: the example image .*c\.png.* not found"),
        (
            "left,target,ignore,,\nin/a.png,box,tape,cup,",
            "line 2: the row has 4 cells, but the header has 3",
        ),
        ("left,right,target\nin/a.png,c.png,box", r"line 2: the right image .*c\.png.* not found"),
        ('left,target,n\nin/a.png,box,"5\nin/b.png,box,', "line 2: a quotation mark is never"),
        (
            'left,target,n\nin/a.png,box,"5\nin/b.png,box,\nin/a.png,cup,7"\n',
            "line 2: a quotation mark joins the rows up to line 4",
        ),
        ('left,target,n\nin/a.png,box,"\nin/c.png,box,"', "line 2: a quotation mark joins"),
        ('n;left;target\n"1;in/a.png;box\n2";in/b.png;box', "line 2: a quotation mark joins"),
        ('left,target,n,m\nin/a.png,box,"\nin/b.png,box,"', "line 2: a quotation mark joins"),
        ('left,target,n\nin/a.png,box,"5\nin/b.png,box,"x"', "line 2: a quotation mark is never"),
        ('left,target,n\nin/a.png,box,"big" cup', "line 2: a quotation mark encloses part"),
        pytest.param(
            'left,target\n"' + "in/a.png,box\n" * 20_000,
            "line 2: a quotation mark is never",
            id="unclosed quote in a long table",
        ),
        (
            "left,target,ignore,n\nin/a.png,box,,\nin/a.png,box,tape,cup,",
            "line 3: the row has 5 cells, but the header has 4",
        ),
        ("left,right,target\nin/a.png,in/b.png,box,x", "line 2: the row has 4 cells"),
        ("right,left,target\nin/a.png,in/b.png,box,x", "line 2: the row has 4 cells"),
        ("left,target,n\nin/a.png,box,a long note\0", "line 2: a cell has a NUL"),
        ("left,right,target\nin/a.png,#REF!,box", "line 2: the right image .*#REF!"),
    ],
)
def test_invalid_table_error_has_line_number(read_table, text, message):
    with pytest.raises(VisattnError, match=rf"trials\.csv.*{message}"):
        read_table(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le", "utf-16-be"])
def test_short_tables_are_decoded(read_table, encoding):
    words = "M\xfcller gr\xf6\xdfe c\u0153ur ni\xf1o a\xe7\xe3o"
    words += " 5\xb0 \xb5s \xb12 \u20ac5 \xc9 d\u2019eau"
    for word in words.split():
        assert read_table(f"left;target\r\nin/a.png;{word}", encoding).trials[0].target == word


def test_encoding_is_detected_from_whole_file(read_table):
    text = "left,target,n\n" + f"in/a.png,box,{'x' * 1000}\n" * 300 + "in/a.png,caf\xe9,"
    for encoding in ("cp1252", "utf-8"):
        assert read_table(text, encoding).trials[-1].target == "caf\xe9"


def test_binary_file_is_rejected(read_table):
    with pytest.raises(VisattnError, match="is not text in UTF-8, UTF-16 or Windows-1252"):
        read_table("\x89PNG\r\n\x1a\n" + "\0\1" * 20, "latin-1")


@pytest.mark.parametrize("marker", ["NA", "NaN", "nan", "None", "<NA>", "#N/A", "n/a", "NULL"])
def test_missing_value_markers_are_empty_cells(read_table, marker):
    rows = [f"in/a.png,{marker},box,{marker},{marker}", f"in/a.png,,{marker},in/b.png,"]
    named, cued = read_table("\n".join(["left,right,target,example,ignore", *rows])).trials
    assert (named.right, named.example, named.ignore, cued.target) == (None, None, None, "")
    assert get_ignored_objects(["box", "cup"], named) is None
    assert named.cells[1] == marker


@pytest.mark.parametrize(
    "text",
    [
        '"","left","right","target"\n"1","in/a.png",NA,"red cup"\n',  # write.csv
        '"left" "right" "target"\n"1" "in/a.png" NA "red cup"\n',  # write.table
        '"left"\t"right"\t"target"\n"1"\t"in/a.png"\tNA\t"red cup"\n',
        "\ufeffleft,right,target,trials.thisN,\nin/a.png,None,red cup,0,\n",  # PsychoPy
        pd.DataFrame({"left": ["in/a.png"], "right": [None], "target": ["red cup"]}).to_csv(),
    ],
)
def test_tables_from_scripts_are_parsed(read_table, tmp_path, text):
    (trial,) = read_table(text).trials
    assert (trial.left, trial.right, trial.target) == (tmp_path / "in/a.png", None, "red cup")


@pytest.mark.parametrize(
    ("headers", "value", "name"),
    [
        (
            "rigth rihgt rght ight Rigt right_image rightImg right.eye R image_r",
            "in/b.png",
            "right",
        ),
        ("ignored igonre ingore ignores to_ignore ignore_list suppress ignore2", "cup", "ignore"),
        ("exmaple examples example_image", "in/b.png", "example"),
    ],
)
def test_misnamed_column_is_rejected(read_table, headers, value, name):
    for header in headers.split():
        with pytest.raises(VisattnError, match=f"line 1: the column '{header}' .* as '{name}'"):
            read_table(f"left,target,{header}\nin/a.png,box,\nin/a.png,box,{value}")
    table = read_table(f"left,target,{headers.split()[0]},{name}\nin/a.png,box,{value},")
    assert table.trials[0].cells[2] == value


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("left,rechts,target\n1_left.png,1_right.png,box", "right"),
        ("left,target,cue\nin/a.png,box,\nin/a.png,,in/b.png", "example"),
        ("left,example,traget\nin/a.png,in/b.png,box", "target"),
        ("left,target,ignore,ignore.1\nin/a.png,box,cup,tape", "ignore"),
    ],
)
def test_misnamed_column_is_recognised_from_other_columns(read_table, text, name):
    with pytest.raises(VisattnError, match=f"appears to be meant as '{name}'"):
        read_table(text)


def test_similar_headers_of_other_columns_are_carried(read_table):
    carried = {
        **dict.fromkeys(["weight", "height", "right_hand", "rights", "r", "ignore_1"], "1"),
        **dict.fromkeys(["light", "bright", "sample", "right_mask", "depth"], "in/b.png"),
        **dict.fromkeys(["target_image", "cue_image", "template"], "in/b.png"),
        **dict.fromkeys(["right_answer", "cue", "ignore_reason", "distractors", "region"], "cup"),
        "ignored": "FALSE",
    }
    table = read_table(
        f"left,target,{','.join(carried)}\nin/a.png,box,{','.join(carried.values())}"
    )
    (trial,) = table.trials
    assert dict(zip(table.columns[2:], trial.cells[2:], strict=True)) == carried
    assert (trial.right, trial.example, trial.ignore) == (None, None, None)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("nuts, salted", ["nuts, salted"]),
        ("box, nuts, salted, red cup", ["box", "nuts, salted", "red cup"]),
        ("nuts;salted", ["nuts", "salted"]),
        ("nuts, box", ["nuts", "box"]),
        ("box red cup|a;b", ["box", "red cup", "a;b"]),
        ("['nuts, salted', 'box']", ["nuts, salted", "box"]),
        ("box; red cpu", ["box", "red cpu"]),
        ("boxes", ["boxes"]),
        ("NA", ["NA"]),
    ],
)
def test_ignore_is_split_around_known_names(read_table, cell, expected):
    (trial,) = read_table(f'left,target,ignore\nin/a.png,tape,"{cell}"').trials
    known_names = ["box", "nuts", "salted", "nuts, salted", "red cup", "a;b", "NA"]
    assert get_ignored_objects(known_names, trial) == expected


def test_ignore_none_is_ambiguous(read_table):
    (trial,) = read_table("left,target,ignore\nin/a.png,tape,none").trials
    with pytest.raises(VisattnError, match="ignore='none' is ambiguous"):
        get_ignored_objects(["tape"], trial)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text('a1 ,;\t"\n\xe9').map(str.strip), min_size=1), st.sampled_from(",;\t"))
@example(["see in/a.png,\nthen the next"], ",")
def test_correctly_quoted_cells_are_unchanged(read_table, notes, delimiter):
    rows = [("n", "left", "target"), *((note, "in/a.png", "box") for note in notes)]
    csv.writer(buffer := io.StringIO(), delimiter=delimiter).writerows(rows)
    assert [trial.cells for trial in read_table(buffer.getvalue()).trials] == rows[1:]


@pytest.mark.parametrize(("stored", "written"), [("e\u0300", "\xe8"), ("\xe8", "e\u0300")])
def test_paths_match_in_either_unicode_normalisation(read_table, tmp_path, stored, written):
    (tmp_path / stored).mkdir()
    (path := tmp_path / stored / f"sc{stored}ne.png").touch()
    assert read_table(f"left,target\n{written}/sc{written}ne.png,box").trials[0].left.samefile(path)


def test_path_that_matches_two_files_is_rejected(read_table, tmp_path):
    (tmp_path / "in" / "A.png").touch()
    assert read_table("left,target\nin/A.png,box").trials[0].left.name == "A.png"
    with pytest.raises(VisattnError, match=r"line 2: .* ambiguous: 'A.png' and 'a.png'"):
        read_table("left,target\nin/a.PNG,box")


@pytest.fixture
def read_workbook(read_table, tmp_path):
    def read_sheets(*sheets, merged_range=None):
        workbook = openpyxl.Workbook()
        workbook.active.append(["Notes on the left target"])
        for rows in sheets:
            sheet = workbook.create_sheet()
            for row in rows:
                sheet.append(row)
        if merged_range:
            sheet.merge_cells(merged_range)
        workbook.save(tmp_path / "trials.XLSX")
        return read_trials(tmp_path / "trials.XLSX")

    return read_sheets


def test_workbook_equals_csv(read_workbook, read_table):
    rows = [[None, *row] for row in csv.reader(TABLE.splitlines())]
    assert read_workbook([["Title"], [], *rows]) == read_table("Title\n\n" + TABLE)


def test_workbook_values_become_text(read_workbook):
    values = ["007", 7, 0.1, True, date(2024, 2, 1), "#DIV/0!", "NA"]
    rows = [["left", "target", "ignore", "n"], *(["in/a.png", 12, "cup", v] for v in values)]
    trials = read_workbook(rows, merged_range="C2:C8").trials
    expected = ["007", "7", "0.1", "TRUE", "2024-02-01", "#DIV/0!", "NA"]
    assert [trial.cells[1:] for trial in trials] == [("12", "cup", text) for text in expected]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        (
            [[["left", "target"], ["in/a.png", "box"]]] * 2,
            "more than one sheet: 'Sheet1', 'Sheet2'",
        ),
        ([[["left", "goal"], ["in/a.png", "box"]]], "line 1: no column named target"),
        ([[["left", "target", "right"], ["in/a.png", "box", "#REF!"]]], "line 2: .*#REF!"),
        ([[["left", "target", "right"], ["in/a.png", "box", "=A2"]]], "C2 has no stored result"),
    ],
)
def test_invalid_workbook_is_rejected(read_workbook, sheets, message):
    with pytest.raises(VisattnError, match=message):
        read_workbook(*sheets)


def test_other_files_named_xlsx_are_rejected(tmp_path):
    (path := tmp_path / "trials.xlsx").write_text(TABLE, "utf-8")
    with pytest.raises(VisattnError, match=r"as an \.xlsx workbook"):
        read_trials(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("trials.csv", TABLE)
    with pytest.raises(VisattnError, match=r"as an \.xlsx workbook"):
        read_trials(path)


def test_missing_table_error_names_path(tmp_path):
    with pytest.raises(VisattnError, match=r"absent\.csv: No such file"):
        read_trials(tmp_path / "absent.csv")


def test_missing_image_gets_suggestion_and_row_limit_is_enforced(tmp_path):
    (tmp_path / "scene.png").touch()
    table = tmp_path / "trials.csv"
    table.write_text("left,target\nscnee.png,cup\n")
    with pytest.raises(VisattnError, match=r"line 2: .*Did you mean 'scene.png'"):
        read_trials(table)
    table.write_text("left,target\n" + "scene.png,cup\n" * 1_001_000)
    with pytest.raises(VisattnError, match="limit of 1,000,000 rows"):
        read_trials(table)
