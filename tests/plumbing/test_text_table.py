"""Tables for a terminal stay plain text, whatever their cells and the terminal are."""

from tensorpotential._support.text_table import text_table


def test_columns_are_aligned_and_floats_are_rounded():
    rows = [("Mo", 1 / 3), ("Nb", 12)]
    assert text_table(["element", "x"], rows, ["element", "x"]).splitlines() == [
        "element       x",
        "     Mo  0.3333",
        "     Nb      12",
    ]


def test_text_is_neither_interpreted_nor_wrapped(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "20")
    names = ["[b]x[/b]", "[/]", ":smile:", "long " * 100 + "name"]
    lines = text_table(["[i]"], [[x] for x in [*names, "\x1b[2J"]]).splitlines()
    assert lines == ["[i]", *names, "\\x1b[2J"]
