"""The stored form of activations: one CSR matrix for each utterance.

A matrix has shape (windows, speech atoms + noise atoms), with the speech atoms first.
"""

lazy import numpy as np
lazy from scipy import sparse

lazy from chimesep.models.system import Activations, FactorisationMetadata
lazy from chimesep.store.artefact import Arrays, Artefact


def serialise_activations(activations: Activations) -> Arrays:
    """Return the CSR data, column indices and row pointers of one utterance."""
    matrix = sparse.hstack([activations.speech, activations.noise], format="csr")
    return {
        "values": matrix.data,
        "atoms": matrix.indices.astype(np.int32),  # the atom index of each value
        "window_starts": matrix.indptr.astype(np.int32),  # each window's first value
    }


def load_activations(artefact: Artefact) -> list[Activations]:
    """Return the activations of every utterance in an artefact."""
    speech_atom_count = artefact.info["speech_atoms"]
    metadata = FactorisationMetadata.from_artefact(artefact)
    activations = []
    for record in artefact.read_records():
        atom_indices, row_pointers = record["atoms"], record["window_starts"]
        shape = len(row_pointers) - 1, max(speech_atom_count, atom_indices.max(initial=0) + 1)
        matrix = sparse.csr_array((record["values"], atom_indices, row_pointers), shape=shape)
        speech, noise = matrix[:, :speech_atom_count], matrix[:, speech_atom_count:]
        activations.append(Activations(speech, noise, metadata))
    return activations


def get_system_name(activations: Artefact) -> str:
    """Return the system that computed the activations: ms-l1, ms-group or ss."""
    return FactorisationMetadata.from_artefact(activations).system
