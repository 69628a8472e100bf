"""bss-eval: SDR, SIR, SAR and SI-SDR of each mixture's separated signals."""

from pathlib import Path

lazy import numpy as np

from chimesep.messages import InputError
from chimesep.pipeline.inputs import EstimatesInput, read_duration
from chimesep.pipeline.ssc.mixture_stage import (
    MIXTURES_INPUT,
    check_mixtures,
    get_separated_audio_paths,
)
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Output
lazy from chimesep.corpus.mixing import SOURCE_DIRECTORIES, Mixture, load_mixtures
lazy from chimesep.dsp.levels import average_channels
lazy from chimesep.dsp.masks import apply_oracle_masks
lazy from chimesep.dsp.stft import Stft
lazy from chimesep.models.traits import RATE
lazy from chimesep.pipeline.external.outputs import (
    OTHER_NOISE_CAUSE,
    OutputReader,
    find_outputs,
    make_test_set_error,
    select_sample_indices,
)
lazy from chimesep.runner.stage import Stage
lazy from chimesep.scoring.bss_eval import RATIOS, compute_matched_ratios
lazy from chimesep.scoring.correspondence import (
    MIN_SPECTROGRAM_CORRELATION,
    correlate_spectrograms,
    has_other_noise,
    measure_noise_evidence,
)
lazy from chimesep.scoring.metrics import compute_si_sdr
lazy from chimesep.store.artefact import Arrays, Artefact, pack_records
lazy from chimesep.store.audio import read_audio_format

REFERENCE_SYSTEMS = ("oracle", "mixture")

# A reference system's name, an external system's two files, or (samples, 2) separated signals.
type EstimateSource = str | tuple[Path, Path] | np.ndarray


@declare_stage(
    "bss-eval",
    MIXTURES_INPUT,
    EstimatesInput("separation", "separation", keywords=REFERENCE_SYSTEMS),
    output=Output("ratios"),
    deferred=True,
)
def evaluate_separation(
    stage: Stage, mixtures: Artefact, estimates: str | Path, separation: Artefact | None
) -> None:
    """Measure the SDR, SIR, SAR and SI-SDR of a separation.

    ESTIMATES is a separation artefact, a directory of audio, or one of the words oracle (the ideal
    ratio mask) and mixture (no processing). A directory has s1/ and s2/, or the layout that --audio
    writes. Its two outputs are matched to the sources by the best permutation.

    \b
    Example: chimesep bss-eval mixtures.npz separated.npz -o ratios.npz
    """
    mixture_list = load_mixtures(mixtures)
    directory = Path(estimates).absolute()
    is_reference = estimates in REFERENCE_SYSTEMS
    paths = [] if is_reference or separation else _find_estimate_paths(directory, mixture_list)
    stage.add_dependencies(
        files=paths,
        settings=["spectra"] if estimates == "oracle" else [],
        reference=is_reference and estimates,
    )
    if stage.is_current():
        return

    rate = mixtures.traits[RATE]
    reader = OutputReader(rate, 0, [])
    estimate_sources: list[EstimateSource]
    if separation:
        check_mixtures(separation, mixtures)
        estimate_sources = list(separation.read_ragged("signals"))
        notes = separation.info["notes"]
    elif paths:
        reader = _make_output_reader(directory, paths, mixture_list, rate)
        path_pairs = list(zip(paths[::2], paths[1::2], strict=True))
        _check_test_set(directory, path_pairs, mixture_list, reader)
        estimate_sources = list(path_pairs)
        notes = list(reader.notes)
    else:
        estimate_sources = [str(estimates)] * len(mixture_list)
        notes = []

    spectra = stage.settings.spectra
    evaluator = _Evaluator(Stft(rate, spectra.frame_ms, spectra.hop_ms), reader)
    items = list(zip(mixture_list, estimate_sources, strict=True))
    results = pack_records(stage.map_items(evaluator, items, "BSS-Eval"))
    ratios = dict(zip((*RATIOS, "si-sdr"), results["ratios"].T, strict=True))
    if estimates == "mixture":
        del ratios["sar"]  # the mixture has no artefacts, so SAR would measure rounding error
    if paths:
        notes.append(
            "Its outputs are matched to the talkers by the best permutation, which swapped those "
            f"of {results['swapped'].sum()} of the {len(mixture_list)} mixtures."
        )
    info = {"mixtures": mixtures.digest, "notes": notes}
    if separation and "pruned" in separation.names and "search" in separation.info:
        info["search"] = separation.info["search"]
        if _is_grammar_run(separation):
            ratios["pruned"] = 100 * separation["pruned"]
    stage.save(ratios, info=info)


def _is_grammar_run(separation: Artefact) -> bool:
    """Return whether the N-FHMM was run as in the paper: with the grammar and the true speakers."""
    settings = separation.header["settings"]
    has_grammar = settings.get("grammar") and settings.get("language_model", "grammar") == "grammar"
    return bool(has_grammar) and not settings.get("blind")


def _find_estimate_paths(directory: Path, mixtures: list[Mixture]) -> list[Path]:
    """Return two files for each mixture, from the layout of --audio or from s1/ and s2/."""
    if any((directory / mixture.condition).is_dir() for mixture in mixtures):
        expected_paths = [
            path for mixture in mixtures for path in get_separated_audio_paths(directory, mixture)
        ]
    else:
        expected_paths = [
            directory / subdirectory / f"{mixture.stem}.wav"
            for mixture in mixtures
            for subdirectory in SOURCE_DIRECTORIES
        ]
    return find_outputs(directory, expected_paths)


def _make_output_reader(
    directory: Path, paths: list[Path], mixtures: list[Mixture], rate: int
) -> OutputReader:
    durations = [
        read_audio_format(mixture.recording).seconds
        if mixture.recording
        else max(read_duration(mixture.first), read_duration(mixture.second))
        for mixture in mixtures
    ]
    return OutputReader.fit(
        directory,
        paths,
        input_durations=np.repeat(durations, 2).tolist(),
        read_input=lambda index: mixtures[index // 2].read_signal(rate),
        rate=rate,
    )


def _read_estimates(
    paths: tuple[Path, Path], reader: OutputReader, sample_count: int
) -> np.ndarray:
    """Return an external system's (sample_count, 2) outputs for one mixture."""
    signals = [average_channels(reader.read_signal(path, sample_count)) for path in paths]
    for path, signal in zip(paths, signals, strict=True):
        if not signal.any():
            raise InputError(f"{path} is silent, so its SDR is undefined: give a non-zero signal")
    return np.column_stack(signals)


def _check_test_set(
    directory: Path,
    path_pairs: list[tuple[Path, Path]],
    mixtures: list[Mixture],
    reader: OutputReader,
) -> None:
    """Raise InputError if the outputs hold other speech than the mixtures, or other noise."""
    rate = reader.rate
    correlations, evidence = [], []
    for index in select_sample_indices(len(mixtures)):
        signal, sources = mixtures[index].read_signal(rate), mixtures[index].read_sources(rate)
        estimates = _read_estimates(path_pairs[index], reader, len(signal))
        candidates = signal, sources, *np.hsplit(sources, 2)
        correlations.append(max(correlate_spectrograms(estimates, x, rate) for x in candidates))
        speech = sources.sum(axis=1)
        evidence += [measure_noise_evidence(x, signal, speech, rate) for x in estimates.T]
    if np.mean(correlations) < MIN_SPECTROGRAM_CORRELATION:
        raise make_test_set_error(directory, "they resemble neither the mixtures nor the sources")
    if has_other_noise(evidence):
        raise make_test_set_error(directory, OTHER_NOISE_CAUSE)


class _Evaluator:
    """Computes one mixture's ratios, in dB and averaged over its two sources."""

    def __init__(self, stft: Stft, reader: OutputReader) -> None:
        self.stft = stft
        self.reader = reader

    def __call__(self, item: tuple[Mixture, EstimateSource]) -> Arrays:
        mixture, estimate_source = item
        sources = mixture.read_sources(self.stft.rate)
        if isinstance(estimate_source, str):
            estimates = self._run_reference_system(estimate_source, mixture, sources)
            permute = False
        elif isinstance(estimate_source, tuple):
            estimates = _read_estimates(estimate_source, self.reader, len(sources))
            permute = True  # an external system may not know the order of the speakers
        else:
            estimates = estimate_source
            permute = not mixture.has_ordered_outputs
        if estimates.shape != sources.shape:
            raise InputError(f"the audio of {mixture.name} has changed: separate it again")
        for role, columns in ("source", sources), ("estimate", estimates):
            if not columns.any(axis=0).all():
                raise InputError(
                    f"{mixture.name} has a silent {role}, whose SDR is undefined: give a non-zero "
                    "signal, or mix other sentences"
                )
        ratios, order = compute_matched_ratios(sources, estimates, permute=permute)
        si_sdr = np.mean(
            list(map(compute_si_sdr, sources.T, estimates.T[list(order)], strict=True))
        )
        return {"ratios": np.array([[*ratios, si_sdr]]), "swapped": np.array(order[:1])}

    def _run_reference_system(self, name: str, mixture: Mixture, sources: np.ndarray) -> np.ndarray:
        signal = mixture.read_signal(self.stft.rate)
        if name == "mixture":
            return np.hstack([signal, signal])
        return np.hstack(apply_oracle_masks(self.stft, signal, sources))
