"""The manual's examples run, and what it quotes is what the product has."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from satgrad.cli import main
from satgrad.driver import dispatch
from satgrad.egraph import questions, runs

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    """The language and text of each fenced block."""
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"))


def save_files(page, folder):
    """A text block that starts with `# name` is a file, which the page's examples may read."""
    for language, text in blocks(page):
        if language == "text" and (name := re.match(r"# (\w+\.\w+)\n", text)):
            (folder / name[1]).write_text(text, encoding="utf-8")


def commands():
    for page in PAGES:
        sessions = (text for language, text in blocks(page) if language == "console")
        found = (pair for text in sessions for pair in re.findall(r"\$ saturate-and-extract (.*)\n([^$]*)", text))
        yield from (pytest.param(page, *pair, id=f"{page.name}-{number}") for number, pair in enumerate(found, 1))


def examples():
    """Each Python block, with the blocks between it and the next."""
    for page in PAGES:
        found = blocks(page)
        if page.name == "tutorial.md":  # Its blocks are one script.
            found = [("python", "".join(text for language, text in found if language == "python"))]
        starts = [k for k, (language, _) in enumerate(found) if language == "python"]
        for number, (start, end) in enumerate(zip(starts, [*starts[1:], None]), 1):
            yield pytest.param(page, found[start][1], found[start + 1 : end], id=f"{page.name}-{number}")


def spelled(tree):
    if isinstance(tree, list):
        return f"[{', '.join(map(spelled, tree))}]"
    if isinstance(tree, tuple):
        return tree[0] + (f"({', '.join(map(spelled, tree[1:]))})" if tree[1:] else "")
    return repr(tree)


def squeezed(text):
    return re.sub(r"\s", "", text)


@pytest.mark.parametrize(("page", "code", "following"), list(examples()))
@pytest.mark.sweep
def test_an_example_runs_and_gives_what_is_shown(page, code, following, tmp_path, monkeypatch, capsys):
    if "import torch" in code:
        pytest.importorskip("torch")
    asked = set()

    def recording(engine, question, *rest):
        found = questions.answer(engine, question, *rest)
        asked.add(squeezed(f"{spelled(question)} => {spelled(found)}"))
        return found

    for module in (dispatch, runs):
        monkeypatch.setattr(module, "answer", recording)
    monkeypatch.setenv("SATGRAD_CACHE_DIR", str(tmp_path))  # A cached kernel asks fewer questions.
    monkeypatch.chdir(tmp_path)
    save_files(page, tmp_path)
    path = tmp_path / "example.py"
    path.write_text(code, encoding="utf-8")
    runpy.run_path(str(path))

    printed = capsys.readouterr().out
    for language, text in following:
        if language == "term":
            assert text in printed
        elif language == "question":
            assert {squeezed(part) for part in text.split("\n\n")} <= asked


@pytest.mark.parametrize(("page", "line", "shown"), list(commands()))
def test_a_command_prints_what_is_shown(page, line, shown, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_files(page, tmp_path)
    assert main(shlex.split(line)) == ("refuted" in shown)
    out, err = capsys.readouterr()
    assert re.search(".*".join(map(re.escape, squeezed(shown).split("..."))), squeezed(err + out)), err + out


@each_page
def test_quoted_rules_are_built_in(page):
    built_in = "\n" + "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "rules").rglob("*.rules"))
    for language, text in blocks(page):
        for statement in re.findall(r"(?m)^\S.*\n(?: .*\n)*", text) if language == "rules" else ():
            assert f"\n{statement}" in built_in


@each_page
def test_named_tests_exist(page):
    for file, name in re.findall(r"`(test_\w+)::(\w+)`", page.read_text(encoding="utf-8")):
        assert f"\ndef {name}(" in next((ROOT / "tests").rglob(f"{file}.py")).read_text(encoding="utf-8")


@each_page
def test_named_source_files_exist(page):
    pattern = r"`((?:api|cli|driver|egraph|frontend|lowering|passes|rules|runtime|terms|tests)/[\w/.]*)`"
    for name in re.findall(pattern, page.read_text(encoding="utf-8")):
        assert (ROOT / name).exists()
