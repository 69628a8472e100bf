"""Group-sparse convolutive NMF and the N-FHMM, for speech in noise and two-talker separation.

`load` opens trained models for use on recordings. The classes train and apply models on arrays.
"""

lazy from chimesep.corpus.grammar import Grammar
lazy from chimesep.messages import InputError
lazy from chimesep.models.bases import Bases
lazy from chimesep.models.classifier import Classifier
lazy from chimesep.models.ergodic_talker import ErgodicTalker
lazy from chimesep.models.front_end import FrontEnd
lazy from chimesep.models.identifier import Identifier
lazy from chimesep.models.plca_talker import PlcaTalker
lazy from chimesep.models.recogniser import Recogniser
lazy from chimesep.models.separator import Separator
lazy from chimesep.models.system import System
lazy from chimesep.models.talker import Talker
lazy from chimesep.models.traits import mel_bank
lazy from chimesep.nmf.factoriser import Factoriser
lazy from chimesep.pipeline.recordings.library import load
lazy from chimesep.recordings.speakers.enrolled import EnrolledSpeaker
lazy from chimesep.recordings.speech_finder import SpeechFinder

__all__ = [
    "Bases",
    "Classifier",
    "EnrolledSpeaker",
    "ErgodicTalker",
    "Factoriser",
    "FrontEnd",
    "Grammar",
    "Identifier",
    "InputError",
    "PlcaTalker",
    "Recogniser",
    "Separator",
    "SpeechFinder",
    "System",
    "Talker",
    "load",
    "mel_bank",
]
