"""claims: one page that compares the verdicts of several runs on the papers' claims."""

from collections.abc import Sequence
from pathlib import Path

from chimesep.messages import InputError
from chimesep.pipeline.results.files import check_output_suffix
from chimesep.pipeline.results.score import summarise_scores
from chimesep.runner.declaration import declare_command
from chimesep.runner.parameters import Input, make_output_option
lazy from chimesep.scoring.claim_tables import ClaimsPage
lazy from chimesep.scoring.claims import ClaimResult
lazy from chimesep.scoring.formats import format_markdown
lazy from chimesep.scoring.tables import Results
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.output import OutputDirectory

CORPUS_NOTE = (
    "This project has not run the real CHiME and SSC corpora, on which the papers measured. "
    "A claim that fails on other speech may still hold on those corpora."
)
SYNTHETIC_NOTE = (
    "A run on synthetic speech tests the software, and is no evidence about real speech."
)


@declare_command(
    "claims", Input("scores", "scores", count=-1), make_output_option("The Markdown page.")
)
def compare_claims(scores: Sequence[Artefact], output: Path) -> None:
    """Compare several runs on the papers' claims.

    SCORES are .npz files that score wrote. The files of one directory form one column, which has
    the name of that directory.

    \b
    Example: chimesep claims results/*/chime.npz results/*/ssc.npz -o results/claims.md
    """
    check_output_suffix(output, ".md")
    output_directory = OutputDirectory(output.parent)
    output_directory.check_paths_replaceable([output])
    summaries = [(artefact.path, summarise_scores(artefact)) for artefact in scores]
    summaries = [(path, results) for path, results in summaries if results.claims]
    if not summaries:
        raise InputError(
            f"{scores[0].path} has no rows that test a claim: give chime.npz or ssc.npz"
        )
    runs: dict[str, list[ClaimResult]] = {}
    directories: dict[str, Path] = {}
    descriptions = []
    for path, results in summaries:
        directory = path.resolve().parent
        name = f"{directory.name} (synthetic speech)" if _is_synthetic(results) else directory.name
        identifiers = {result.claim.id for result in results.claims}
        label, index = name, 1
        while directories.setdefault(label, directory) != directory or any(
            result.claim.id in identifiers for result in runs.get(label, [])
        ):
            index += 1
            label = f"{name}, run {index}"
        runs.setdefault(label, []).extend(results.claims)
        descriptions.append((label, _describe_run(path, results)))
    descriptions.sort(key=lambda description: list(runs).index(description[0]))
    notes = [CORPUS_NOTE]
    if any(_is_synthetic(results) for _, results in summaries):
        notes.append(SYNTHETIC_NOTE)
    page = format_markdown(ClaimsPage(runs, descriptions, notes))
    output_directory.write_contents({output: page})


def _describe_run(path: Path, results: Results) -> str:
    speaker_count = max(result.estimate.speaker_count for result in results.claims)
    speakers = f", {speaker_count} speakers" if speaker_count > 1 else ""
    return " ".join(
        [f"{path.stem}: {results.data}, {results.split} set{speakers}.", *results.notes]
    )


def _is_synthetic(results: Results) -> bool:
    return "synthetic" in results.data.lower()
