"""The import layers, the help, and the examples and links in the docs."""

import ast
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import toy
from conftest import CHIMESEP, run_cli

from chimesep.cli import main
from chimesep.cli.help import format_stage_table
from chimesep.corpus.grammar import load_grammar

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MATHEMATICS = {"dsp", "hmm", "neural", "nmf", "nfhmm"}
PAPERS = {"models", "scoring", "corpus", "store", *MATHEMATICS}
ALLOWED_IMPORTS = {
    "dsp": set(),
    "neural": {"dsp"},
    "hmm": {"dsp"},
    "nmf": {"dsp"},
    "nfhmm": {"dsp", "hmm", "nmf"},
    "store": set(),
    "corpus": {"dsp", "hmm", "store"},
    "scoring": {"corpus", "dsp", "hmm", "store"},
    "models": PAPERS,
    "tuned": PAPERS,
    "recordings": {"tuned", *PAPERS},
    "runner": {"corpus", "store"},
    "pipeline": {"runner", "recordings", "tuned", *PAPERS},
    "cli": {"pipeline", "runner", "store"},
}


def list_imports(package):
    for path in (ROOT / "chimesep" / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield node.module.split(".")
            elif isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)


@pytest.mark.parametrize(
    "package", sorted(path.parent.name for path in ROOT.glob("chimesep/*/__init__.py"))
)
def test_imports_point_one_way(package):
    imported = {name[1] for name in list_imports(package) if name[0] == "chimesep" and name[1:]}
    shared_modules = {"code_digest", "blas_threads", "kernel", "messages", "settings"}
    assert imported - {package, *shared_modules} <= ALLOWED_IMPORTS[package]
    if package in MATHEMATICS:
        assert not {name[0] for name in list_imports(package)} & {"click", "os", "pathlib", "tqdm"}


def test_the_command_line_starts_without_heavy_libraries():
    script = "import sys, chimesep.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"av", "numpy", "numba", "requests", "yaml"} & set(loaded)


@pytest.mark.parametrize(
    "name", [name for name, command in main.commands.items() if not command.hidden]
)
def test_every_command_has_an_example_with_its_own_options(name):
    examples = main.commands[name].help.partition("Example")[2]
    assert f"chimesep {name} " in examples
    known = {flag for parameter in main.commands[name].params for flag in parameter.opts}
    assert set(re.findall(r" (--?[a-z][a-z-]*)", examples)) <= known


def test_help_leads_with_the_main_stages_and_lists_every_command():
    names = re.findall(r"^  ([a-z][a-z-]+)  ", run_cli("--help"), re.M)
    stages = "features build-bases factorise sid sc-decode enhance nfhmm-separate score"
    assert names[:9] == ["run", *stages.split()]
    assert sorted(names) == sorted(set(main.commands) - {"experiment"})


def test_stage_help_names_the_stages_that_write_its_inputs():
    assert "--alignment: alignment, from align" in run_cli("build-bases", "--help")
    for command in main.commands.values():
        assert not re.search(r"from *$", command.epilog or "", re.M), command.name


def test_docs_hold_the_current_stage_table():
    assert format_stage_table() in (ROOT / "docs/stages.md").read_text()


def list_code_blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.S | re.M)
    return [block for page in PAGES for block in pattern.findall(page.read_text())]


def test_the_docs_examples_run(experiment, tmp_path):
    """The toy corpus replaces the demo."""
    for name, target in ("data/cache", experiment.cache), ("results", experiment.results):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "demo").symlink_to(target)
    rng = np.random.default_rng(0)
    one, other = (toy.synthesise_sentence(["no", "on"], pitch, rng) for pitch in (230, 150))
    signals = {
        "noisy": one,
        "kitchen": rng.normal(0, 0.01, 9000),
        "mixture": one + np.resize(other, len(one)),
    }
    for name, signal in signals.items():
        soundfile.write(tmp_path / f"{name}.wav", signal, toy.RATE)
    command = f'chimesep() {{ {shlex.join(CHIMESEP)} "$@"; }}\n'
    scripts = [
        ["bash", "-ec", command + block.replace("john", "ann").replace("cori", "ann")]
        for block in list_code_blocks("sh")
    ]
    scripts += [[sys.executable, "-c", block] for block in list_code_blocks("python")]
    assert len(scripts) >= 7
    for script in scripts:
        result = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    assert "from-files" in (tmp_path / "mine/scores.md").read_text()


def test_the_docs_grammar_loads(tmp_path):
    (tmp_path / "grammar.yaml").write_text(
        next(text for text in list_code_blocks("yaml") if "slots" in text)
    )
    assert load_grammar(tmp_path / "grammar.yaml").select_scored_words(
        ["dial", "one", "two", "no"]
    ) == ("no",)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_docs_links_and_code_references_exist(page):
    text = page.read_text()
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists()
    for module, name in re.findall(r"`([\w/]+/\w+\.py)`(?:: `(?:\w+\.)?(\w+)`)?", text):
        path = (
            ROOT / module if module.startswith(("tests", "tools")) else ROOT / "chimesep" / module
        )
        assert f"def {name}" in path.read_text() or not name
