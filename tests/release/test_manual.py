"""The pages' programs run, their commands parse, and their links and quotations are true."""

import re

import pytest
from harness import gpu_double, pages
from harness.commands import PARSERS, command_in, objection_to
from harness.ddp_row import ON_TORCH
from harness.launch import ROOT, run

README = ROOT / "README.md"
WITH_PYTHON = [page for page in pages.PAGES if pages.program(page)]
WITH_TORCH = [page for page in WITH_PYTHON if "import torch" in pages.program(page)]


def each(some_pages):
    return pytest.mark.parametrize("page", some_pages, ids=lambda page: str(page.relative_to(ROOT)))


def run_page(page):
    source, environment = pages.program(page), None
    if "import cupy" in source:
        gpu_double.build()
        environment = gpu_double.environment("cuda")
    return run("python", "-W", "error", "-c", source, ranks=2, environment=environment).output()


def test_the_readmes_loop_has_14_lines_and_prints_what_it_says():
    assert len([line for line in pages.program(README).splitlines() if line]) == 14
    assert run_page(README).count("1000.0") == 2


@each([page for page in WITH_PYTHON if page not in (README, *WITH_TORCH)])
def test_a_pages_program_runs(page):
    run_page(page)


@ON_TORCH
def test_the_programs_that_need_torch_run_on_ranks_that_have_it(ctx, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for page in WITH_TORCH:
        exec(compile(pages.program(page), page, "exec"), {"__name__": "__main__"})


def commands_on(page):
    scripts = "".join(pages.blocks(page, "sh")).replace("\\\n", " ")
    yield from filter(None, map(command_in, scripts.splitlines()))
    for command in filter(None, map(command_in, pages.code_spans(page))):
        if " ".join(command) not in PARSERS:  # prose may name one without its arguments
            yield command


def test_each_command_parses():
    commands = [(page.name, command) for page in pages.PAGES for command in commands_on(page)]
    assert len(commands) > 10
    objections = [(name, command, objection_to(command)) for name, command in commands]
    assert [entry for entry in objections if entry[-1]] == []
    assert "--sise" in objection_to(command_in("srun -N 2 mpistream life --sise 8  # a slip"))


@each(pages.MANUAL)
def test_no_code_escapes_these_checks(page):
    assert not pages.blocks(page, ""), "name the block's language"
    assert not re.search(r"\n\n {4}\S", pages.prose(page)), "fence the indented block"


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in pages.anchors(target))


def test_each_link_leads_somewhere():
    links = [(page, link) for page in pages.PAGES for link in pages.links(page)]
    local = [(page, link) for page, link in links if not link.startswith("https://")]
    assert len(local) > 80
    assert [(page.name, link) for page, link in local if not leads_somewhere(page, link)] == []
    assert not leads_somewhere(README, "docs/halos.md#no-such-heading")


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in pages.links(README)}
    assert set(pages.MANUAL) - linked == {README}


def test_the_tutorial_of_schedules_is_the_example():
    (tutorial,) = pages.blocks(ROOT / "docs/schedules.md", "python")
    assert tutorial in (ROOT / "examples/bruck.py").read_text()


def test_each_message_that_troubleshooting_quotes_is_in_the_source():
    files = [*(ROOT / "mpistream").rglob("*.py"), *(ROOT / "native").rglob("*.?pp")]
    # A long message is written as adjacent literals.
    source = re.sub(r'"\s+f?"', "", "".join(file.read_text() for file in files))
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    quotes = [quote for row in rows for quote in re.findall("`(.*?)`", row)]
    assert len(quotes) > 30
    assert [quote for quote in quotes if quote not in source] == []


def test_the_architecture_names_each_file_once_and_rightly():
    page = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`((?:mpistream|native|bindings|tests)/[\w/.]+)`", page)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    files = [path for path in paths if (ROOT / path).is_file()]
    assert len(files) == len(set(files)) > 25
