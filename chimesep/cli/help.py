"""Help and documentation that are derived from the command declarations."""

from collections.abc import Mapping

import click

from chimesep.runner.declaration import DECLARATIONS, CommandDeclaration, StageDeclaration

MAIN_COMMANDS = (
    "run",
    "features",
    "build-bases",
    "factorise",
    "sid",
    "sc-decode",
    "enhance",
    "nfhmm-separate",
    "score",
)
# The other commands are grouped by the package of chimesep.pipeline that declares them.
PACKAGE_HEADINGS = {
    "recordings": "Your own voices, and evaluation on recordings",
    "data": "Corpus preparation",
    "chime": "First paper: other stages",
    "ssc": "Second paper: other stages",
    "results": "Reports and exports",
    "external": "External systems",
    "tuned": "PRESET=tuned",
    "bundled": "Training the bundled models",
}


def group_commands(commands: Mapping[str, click.Command]) -> dict[str, list[str]]:
    """Return the names of the visible commands, by their heading in `chimesep --help`."""
    packages = {declared.name: declared.function.__module__ for declared in DECLARATIONS}
    groups = {"Main commands": list(MAIN_COMMANDS)}
    groups |= {heading: [] for heading in (*PACKAGE_HEADINGS.values(), "Settings and cache")}
    for name, command in commands.items():
        if name not in MAIN_COMMANDS and not command.hidden:
            package = packages[name].split(".")[2] if name in packages else ""
            groups[PACKAGE_HEADINGS.get(package, "Settings and cache")].append(name)
    return groups


def format_input_sources(declaration: CommandDeclaration) -> str | None:
    """Return the help paragraph that names each input's kinds, and the stages that write them."""
    lines = []
    for declared in declaration.inputs:
        label = "/".join(declared.make_parameter().opts[:1])
        for kind in declared.kinds:
            producers = ", ".join(_list_producers(kind))
            lines.append(
                f"  {label if label[0] == '-' else label.upper()}: {kind}, from {producers}"
            )
    return "\n".join(["\b", "Input artefacts:", *lines]) if lines else None


def format_stage_table() -> str:
    """Return the Markdown table of stages that docs/stages.md holds."""
    rows = ["| Stage | Reads | Writes | Settings |", "|---|---|---|---|"]
    for stage in _list_stages():
        kinds = [kind for declared in stage.inputs for kind in declared.kinds]
        cells = [stage.name], kinds, stage.output.kinds, stage.settings
        texts = (", ".join(f"`{name}`" for name in dict.fromkeys(cell)) for cell in cells)
        rows.append(f"| {' | '.join(texts)} |")
    return "\n".join(rows) + "\n"


def _list_stages() -> list[StageDeclaration]:
    stages = [declared for declared in DECLARATIONS if isinstance(declared, StageDeclaration)]
    return sorted(stages, key=lambda stage: stage.name)


def _list_producers(kind: str) -> list[str]:
    return [stage.name for stage in _list_stages() if kind in stage.output.kinds]
