"""The stages, grouped by experiment. Each reads artefacts, calls a model, and writes an artefact.

The command line imports every module here to find the declarations (see runner/declaration.py).
Import heavy modules with `lazy`, so that it starts quickly. A dataclass resolves the lazy names
in its annotations, so use a plain class where a field has such a type.
"""
