import csv

from visattn.analysis.export import write_table


def write_and_read(path, texts):
    write_table(path, ["note"], [[text] for text in texts])
    with path.open(encoding="utf-8", newline="") as file:
        return [row["note"] for row in csv.DictReader(file)]


def test_text_without_formula_is_unchanged(tmp_path):
    texts = [
        "-5deg",
        "-1,5",
        "007",
        "-.5",
        "+3dB",
        "-10%",
        "-1e-3",
        "-1,5E-03",
        "-5,-3",
        "-1.234,5",
        "-Inf",
        "-",
        "+/-",
        "-5°",
        "a=b",
    ]
    texts += ["-5 deg/s", "-5 to +5", "-5 deg (left)", "+49 170 123"]
    assert write_and_read(tmp_path / "out.csv", texts) == texts


def test_formulas_are_escaped(tmp_path):
    words = "=1+1 =A1 -A1 +SUM(1) @SUM(1) -2+3 -1/2 -1e1+A1 -1e1/A1 -5;=A1 -5,-A1"
    texts = [*words.split(), "-2+3+cmd|' /C calc'!A0", "-2 -3", "\t=1", "\r=1", "-5\n=1"]
    assert write_and_read(tmp_path / "out.csv", texts) == [f"'{text}" for text in texts]
