import io
import sys
import threading

import pytest

import satgrad as sg
from satgrad.terms.support import progress


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.has_text = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.has_text.set()


def on_a_terminal(monkeypatch, patience):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setattr(sys, "stderr", Terminal())
    return sys.stderr


def test_a_long_compilation_shows_its_stage_and_leaves_a_clean_line_even_if_it_fails(monkeypatch):
    terminal = on_a_terminal(monkeypatch, 0)
    with pytest.raises(KeyboardInterrupt), progress.stage("outer"), progress.stage("inner"):
        assert terminal.has_text.wait(60)
        raise KeyboardInterrupt
    assert "satgrad: inner (" in terminal.getvalue() and terminal.getvalue().endswith("\r\x1b[K")


def test_a_short_one_shows_nothing(monkeypatch):
    terminal = on_a_terminal(monkeypatch, 1000)
    sg.grad(lambda x: x * 1.25)(1.0)
    assert terminal.getvalue() == ""


def test_nothing_goes_to_a_file(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE", 0)
    sg.grad(lambda x: x * 1.75)(1.0)
    assert capsys.readouterr() == ("", "")


@pytest.mark.compiled
def test_every_part_of_a_compilation_has_a_stage(monkeypatch):
    seen = []

    class Stages(list):
        def append(self, doing):
            seen.append(doing)
            super().append(doing)

    monkeypatch.setattr(progress._current, "stages", Stages())
    sg.grad(lambda x: x * 2.25)(1.0)
    for words in ("reading", "reverse rules", "extracting", "writing the kernel", "machine code"):
        assert any(words in doing for doing in seen)
