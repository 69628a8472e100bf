"""Parsing settings from presets, YAML files and `key=value` overrides."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

import msgspec
from msgspec.structs import asdict, fields

from chimesep.messages import InputError, log, suggest_name
from chimesep.settings import DEFAULTS, Settings
from chimesep.store.text import read_yaml

STAGES_DIRECTORY = Path(str(files("chimesep.stages")))
LISTING_HEADING = """\
# Every setting, at its default. `chimesep settings` prints this list from chimesep/settings.py.
# Change one with SET="factorise.group_weight=0.2", --set, or a copy of this file as --config.
"""

SOLVER_SETTINGS = {"factorise.iterations": "multiplicative", "factorise.tolerance": "active-set"}

_SECTIONS = asdict(DEFAULTS)
_TYPES = {
    f"{name}.{field.name}": field.type
    for name, section in _SECTIONS.items()
    for field in fields(section)
}


def flatten_settings(settings: Settings) -> dict[str, Any]:
    """Return every value, by `section.key`."""
    return {
        f"{name}.{key}": value
        for name, section in asdict(settings).items()
        for key, value in asdict(section).items()
    }


def get_changed_settings(settings: Settings) -> dict[str, str]:
    """Return the values that differ from the defaults, formatted for `--set`."""
    defaults = flatten_settings(DEFAULTS)
    return {
        key: format_setting_value(value)
        for key, value in flatten_settings(settings).items()
        if value != defaults[key]
    }


def format_default_settings() -> str:
    """Return the defaults as commented YAML."""
    blocks = [LISTING_HEADING]
    for name, section in _SECTIONS.items():
        lines = [f"# {section.__doc__}", f"{name}:"]
        for key, value in asdict(section).items():
            text = (
                f"[{format_setting_value(value)}]"
                if isinstance(value, tuple)
                else format_setting_value(value)
            )
            notes = [note for note in get_args(_TYPES[f"{name}.{key}"]) if isinstance(note, str)]
            lines.append("  # ".join([f"  {key}: {text}", *notes]))
        blocks.append("\n".join(lines) + "\n")
    return "\n".join(blocks)


def get_preset_path(name: str) -> Path:
    """Return the YAML file of a preset."""
    known = {path.stem: path for path in sorted((STAGES_DIRECTORY / "presets").glob("*.yaml"))}
    if name not in known:
        raise InputError(f"there is no preset {name}: {suggest_name(name, known)}")
    return known[name]


def load_settings(configs: Iterable[Path] = (), overrides: Iterable[str] = ()) -> Settings:
    """Apply each YAML file, and then each text of `section.key=value` pairs, to the defaults."""
    entries = [entry for path in configs for entry in _read_file_entries(path)]
    entries += [entry for text in overrides for entry in _parse_override_entries(text)]
    values: dict[str, dict[str, Any]] = {}
    for origin, raw_key, text in entries:
        name = resolve_setting_key(raw_key, origin)
        section, key = name.split(".")
        values.setdefault(section, {})[key] = _parse_value(text, name, origin)
    settings = msgspec.convert(values, Settings)
    for name, framing in ("features", settings.features), ("spectra", settings.spectra):
        if framing.hop_ms > framing.frame_ms / 2:
            raise InputError(f"{name}.hop_ms must be at most half of {name}.frame_ms")
    return settings


@cache  # make gives the same files to every stage
def warn_of_preset_overrides(presets: tuple[str, ...], config: Path) -> None:
    """Name the settings of the presets that a configuration file replaces."""
    preset_paths = list(map(get_preset_path, presets))
    preset_values = get_changed_settings(load_settings(preset_paths))
    values = flatten_settings(load_settings([*preset_paths, config]))
    overrides = [
        f"{key}={text} (preset: {preset_value})"
        for key, preset_value in preset_values.items()
        if (text := format_setting_value(values[key])) != preset_value
    ]
    if overrides:
        log.warning(
            "%s overrides the preset %s with %s. To use the preset's values, delete those lines",
            config,
            " and ".join(presets),
            ", ".join(overrides),
        )


def check_solver_settings(settings: Settings) -> None:
    """Raise InputError if a changed setting has no effect with the selected solver."""
    changed = get_changed_settings(settings)
    for key, solver in SOLVER_SETTINGS.items():
        if key in changed and settings.factorise.solver != solver:
            raise InputError(
                f"{key} has no effect with factorise.solver={settings.factorise.solver}: remove "
                f"it, or set factorise.solver={solver}"
            )


def parse_override_keys(overrides: Iterable[str]) -> frozenset[str]:
    """Return the `section.key` of each `key=value` pair."""
    entries = (entry for text in overrides for entry in _parse_override_entries(text))
    return frozenset(resolve_setting_key(raw_key, origin) for origin, raw_key, _ in entries)


def resolve_setting_key(raw_key: str, origin: object) -> str:
    """Return `section.key`. The section may be omitted if only one section has the key."""
    matches = [name for name in _TYPES if raw_key in (name, name.split(".")[1])]
    if len(matches) > 1:
        raise InputError(f"{origin}: {raw_key} is ambiguous: write {' or '.join(matches)}")
    if not matches:
        known = _TYPES if "." in raw_key else dict.fromkeys(name.split(".")[1] for name in _TYPES)
        raise InputError(f"{origin}: there is no setting {raw_key}: {suggest_name(raw_key, known)}")
    return matches[0]


def _read_file_entries(path: Path) -> Iterator[tuple[object, str, Any]]:
    document = read_yaml(path) or {}
    if not isinstance(document, dict):
        raise InputError(
            f"{path} must contain sections of `key: value` lines, like {get_preset_path('paper')}"
        )
    for name, value in document.items():
        if isinstance(value, dict):
            yield from ((path, f"{name}.{key}", text) for key, text in value.items())
        elif value or name not in _SECTIONS:
            yield path, name, value


def _parse_override_entries(text: str) -> Iterator[tuple[object, str, Any]]:
    for pair in re.sub(r"\s*([=,])\s*", r"\1", text).split():
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, such as gmm.gaussians=4, not {pair!r}")
        yield "--set", name, value


def _parse_value(text: Any, name: str, origin: object) -> Any:
    type_info, raw_value = msgspec.inspect.type_info(_TYPES[name]), text
    is_list = isinstance(type_info, msgspec.inspect.VarTupleType)
    if is_list and isinstance(text, str):
        raw_value = text.strip("[]").split(",")
    if not isinstance(type_info, msgspec.inspect.StrType):
        raw_value = (
            list(map(_parse_number, raw_value))
            if isinstance(raw_value, list)
            else _parse_number(raw_value)
        )
    try:
        value = msgspec.convert(raw_value, _TYPES[name], strict=False)
        if not is_list or len(set(value)) == len(value):
            return value
    except msgspec.ValidationError:
        pass
    raise InputError(f"{origin}: {name} must be {_describe_type(type_info)}, not {text!r}")


def _parse_number(text: Any) -> Any:
    """Accept forms such as .5 and +3, which msgspec rejects. Other text is unchanged."""
    try:
        return float(text)
    except TypeError, ValueError:
        return text


def _describe_type(type_info: Any) -> str:
    match type_info:
        case msgspec.inspect.LiteralType():
            return " or ".join(map(str, type_info.values))
        case msgspec.inspect.VarTupleType():
            return f"a list of different values, each {_describe_type(type_info.item_type)}"
        case msgspec.inspect.UnionType():
            return " or ".join(map(_describe_type, type_info.types))
        case msgspec.inspect.IntType():
            return f"a whole number from {type_info.ge} to {type_info.le}"
        case msgspec.inspect.FloatType():
            return f"a number from {type_info.ge} to {type_info.le}"
    return "a word"


def format_setting_value(value: object) -> str:
    """Format a setting's value as `--set` takes it."""
    return (
        ",".join(map(format_setting_value, value))
        if isinstance(value, tuple)
        else str(value).removesuffix(".0")
    )
