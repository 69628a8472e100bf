"""Speaker identification by sparse discriminant analysis, SDA (first paper, section 4.3)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from chimesep.corpus.manifest import group_indices_by_name
from chimesep.messages import InputError
from chimesep.models.model import ArtefactContent, Model
from chimesep.models.system import Activations, FactorisationMetadata, get_training_metadata
from chimesep.models.validation import describe_argument, is_real_array
from chimesep.nmf.sda import fit_discriminant_directions
from chimesep.settings import DEFAULTS, Sid
from chimesep.store.artefact import Artefact

# With more utterances per speaker, SDA overfits less, and the shrinkage is reduced in proportion.
MAX_UTTERANCES_FOR_FULL_SHRINKAGE = 100
# The form "plain" multiplies sid.ridge by this. Its best ridge on development data is 1, not 0.1.
PLAIN_RIDGE_FACTOR = 10
SPEAKER_DISCRIMINANT_PREFIX = "sums_"  # of the stored array names


class Discriminant(NamedTuple):
    """A discriminant projection of centred features, and the class means after it."""

    centre: np.ndarray  # (features,)
    directions: np.ndarray  # (features, speakers - 1)
    means: np.ndarray  # (speakers, speakers - 1): the mean projection of each speaker

    @classmethod
    def fit(cls, features: np.ndarray, classes: np.ndarray, nonzeros: int, ridge: float) -> Self:
        """Fit to (utterances, features) `features`. `classes` holds each row's speaker index."""
        rows = sparse.csr_array(features)
        centre = rows.mean(axis=0)
        vectors = fit_discriminant_directions(rows, classes, nonzeros=nonzeros, ridge=ridge)
        directions = np.array(list(vectors), np.float32).reshape(-1, len(centre)).T
        projections = rows @ directions - centre @ directions
        means = [projections[classes == index].mean(axis=0) for index in np.unique(classes)]
        return cls(centre, directions, np.array(means))

    def compute_cosines(self, features: np.ndarray) -> np.ndarray:
        """Return one utterance's (speakers,) cosines to the means. Fit to L2-normalised rows."""
        projection = (_normalise_rows(features) - self.centre) @ self.directions
        return _normalise_rows(self.means) @ _normalise_rows(projection)

    def compute_dot_products(self, features: np.ndarray) -> np.ndarray:
        """Return one utterance's (speakers,) dot products with the means: the paper's dot scoring.

        CHiME's speech has the same level at every SNR. Here a spectrogram has a mean of 1 including
        its noise, so noise lowers the speech activations. One gain therefore restores the mean
        level of the training speech. A constant divisor makes the training utterances score 1 for
        their own speaker on average, which is the scale that score fusion expects.
        """
        restored = features / (features.sum() or 1) * self.centre.sum()
        projection = (restored - self.centre) @ self.directions
        return self.means @ projection / (np.sum(self.means**2) / len(self.means) or 1)


@dataclass(frozen=True)
class Identifier(Model):
    """Identifies the speaker from x_Sigma, the activations summed over an utterance.

    The form "plain" is the paper's: SDA on x_Sigma / window count, with dot scoring.

    In the form "shrunk", score = (1 - shrinkage) * atom_score + shrinkage * speaker_score. Both are
    cosines. The atom score is SDA on x_Sigma ** power at unit L2 norm, which has thousands of
    features and overfits a small training set. The speaker score is SDA on the sum of those
    features for each speaker, which is too small to overfit.

    >>> from chimesep import Bases, System, mel_bank
    >>> ann, bob = np.random.default_rng(0).gamma(0.2, size=(2, 90, 40))
    >>> bases = Bases.fit([ann, bob], [np.arange(90) // 9] * 2, ["ann", "bob"], mel=mel_bank(8000))
    >>> factorise = System(bases, "ms-group").factorise
    >>> identifier = Identifier.fit([factorise(ann), factorise(bob)], ["ann", "bob"])
    >>> identifier.speakers[identifier.scores(factorise(bob[20:]).totals).argmax()]
    'bob'
    """

    kind = "sid-model"
    speakers: list[str]
    atom_discriminant: Discriminant
    speaker_discriminant: Discriminant | None  # None if `shrinkage` is zero
    power: float
    shrinkage: float
    metadata: FactorisationMetadata
    form: str = "shrunk"

    @classmethod
    def fit(
        cls,
        activations: Sequence[Activations],
        speakers: Sequence[str],
        options: Sid = DEFAULTS.sid,
    ) -> Self:
        """Fit to each utterance's activations and speaker. Exclude the bases' training speech."""
        metadata = get_training_metadata(activations)
        if metadata.system == "ss":
            raise InputError(
                "the system ss takes the speaker as an input, so it cannot identify speakers: "
                "factorise with ms-l1 or ms-group"
            )
        names = list(group_indices_by_name(speakers))
        classes = np.array([names.index(speaker) for speaker in speakers])
        nonzeros, ridge = options.nonzeros, options.ridge
        if options.form == "plain":
            features = np.array([item.totals / item.speech.shape[0] for item in activations])
            discriminant = Discriminant.fit(features, classes, nonzeros, PLAIN_RIDGE_FACTOR * ridge)
            return cls(names, discriminant, None, 1, 0, metadata, "plain")
        features = np.array([utterance.totals**options.power for utterance in activations])
        atom_discriminant = Discriminant.fit(_normalise_rows(features), classes, nonzeros, ridge)
        speaker_discriminant = None
        if options.shrinkage:
            speaker_features = _normalise_rows(metadata.sum_by_speaker(features))
            speaker_discriminant = Discriminant.fit(speaker_features, classes, nonzeros, ridge)
        shrinkage_scale = min(MAX_UTTERANCES_FOR_FULL_SHRINKAGE * len(names) / len(speakers), 1)
        shrinkage = options.shrinkage * shrinkage_scale
        return cls(
            names, atom_discriminant, speaker_discriminant, options.power, shrinkage, metadata
        )

    def scores(self, totals: np.ndarray) -> np.ndarray:
        """Return (speakers,) scores for one utterance's `Activations.totals`, at any level."""
        atom_count = len(self.atom_discriminant.centre)
        if not is_real_array(totals) or totals.ndim != 1 or len(totals) < atom_count:
            raise InputError(
                f"totals must be Activations.totals, with shape ({atom_count},), "
                f"got {describe_argument(totals)}"
            )
        features = totals[:atom_count] ** self.power  # The atoms of added speakers are dropped.
        if self.form == "plain":
            return self.atom_discriminant.compute_dot_products(features)
        atom_scores = self.atom_discriminant.compute_cosines(features)
        if self.speaker_discriminant is None:
            return atom_scores
        speaker_features = self.metadata.sum_by_speaker(features)
        speaker_scores = self.speaker_discriminant.compute_cosines(speaker_features)
        return atom_scores + self.shrinkage * (speaker_scores - atom_scores)

    def to_artefact(self) -> ArtefactContent:
        arrays = {"speakers": np.array(self.speakers), **self.atom_discriminant._asdict()}
        if self.speaker_discriminant:
            for name, array in self.speaker_discriminant._asdict().items():
                arrays[SPEAKER_DISCRIMINANT_PREFIX + name] = array
        info = {"form": self.form, "power": self.power, "shrinkage": self.shrinkage}
        return ArtefactContent(arrays=arrays, traits=self.metadata.traits, info=info)

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        def read_discriminant(prefix: str) -> Discriminant:
            return Discriminant(*(artefact[prefix + name] for name in Discriminant._fields))

        shrinkage = artefact.info.get("shrinkage", 0)
        speaker_discriminant = read_discriminant(SPEAKER_DISCRIMINANT_PREFIX) if shrinkage else None
        return cls(
            speakers=artefact["speakers"].tolist(),
            atom_discriminant=read_discriminant(""),
            speaker_discriminant=speaker_discriminant,
            power=artefact.info.get("power", 1),
            shrinkage=shrinkage,
            metadata=FactorisationMetadata.from_artefact(artefact),
            form=artefact.info.get("form", "shrunk"),
        )


def _normalise_rows(rows: np.ndarray) -> np.ndarray:
    """Scale to unit L2 norm. This removes the utterance length and the level."""
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-30)
