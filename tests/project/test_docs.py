"""The code in the README and the manual runs with no warning, and their links lead somewhere."""

import re
import subprocess
import sysconfig
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import sgmc

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [code for kind, code in FENCE.findall(PAGES[page]) if kind == language]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", PAGES[page]), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links(page):
    return re.findall(r"\]\(([^)\s]*)\)", FENCE.sub("", PAGES[page]))


# By test_cuda_docs.py and test_recipes.py.
RUN_ELSEWHERE = "docs/gpu.md", "docs/recipes.md"


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") and p not in RUN_ELSEWHERE]
)
def test_the_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    plt.close("all")
    assert names["trace"].draws.size
    assert not names["trace"].warnings


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "c")])
def test_the_c_compiles(page):
    folders = "-I", sgmc.get_include(), "-isystem", sysconfig.get_path("include")
    command = "cc", "-xc", "-std=c99", "-fsyntax-only", "-Wall", "-Werror", *folders, "-"
    subprocess.run(command, input="".join(blocks(page, "c")), text=True, check=True)


@pytest.mark.parametrize("page", PAGES)
def test_no_code_escapes_these_tests_under_another_label(page):
    assert {kind for kind, _ in FENCE.findall(PAGES[page])} <= {"python", "c", "sh", "text"}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_one_heading(page):
    for link in links(page):
        if link.startswith("https://"):
            continue
        file, _, anchor = link.partition("#")
        path = ((ROOT / page).parent / file).resolve() if file else ROOT / page
        assert path.exists(), link
        assert not anchor or anchors(str(path.relative_to(ROOT))).count(anchor) == 1, link


@pytest.mark.parametrize("page", PAGES)
def test_the_files_and_make_targets_that_a_page_names_exist(page):
    named = re.findall(r"[` ]((?:sgmc|src_c|tests|bench|examples)/[\w./]*[\w/])[` ]", PAGES[page])
    assert [name for name in named if not (ROOT / name).exists()] == []
    commands = "\n".join(blocks(page, "sh") + re.findall(r"`(make .*?)`", PAGES[page]))
    if targets := re.findall(r"^make ([\w-]+)", commands, re.MULTILINE):
        subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True)


def test_the_readme_lists_every_page():
    assert set(PAGES) - set(links("README.md")) == {"README.md"}
