"""A bundle's config as plain data: what refers to what, what nothing uses, and whether it was edited.

It imports neither MONAI nor torch, so that commands that run no network start quickly.
"""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from gas_monai.errors import GasError
from gas_monai.files import read_record

Config = Mapping[str, Any]

# `@name`, with the first step of `@name::key` or `@name['key']`.
_REFERENCE = re.compile(r"[@%](\w+)(?:::(\w+)|\['(\w+)'\])?")
_READ_BY_MONAI = {"run", "initialize", "finalize", "bundle_root", "device", "dataset_dir", "save_execute_config"}
# Places and hardware are no edit, and records state the rest in their own terms, such as the weights' hash.
_RECORDED_APART = {"bundle_root", "device", "precision", "weights", "encoder", "roi"}


def plain(config: Config) -> dict[str, Any]:
    """A copy as JSON types, with `#` spelt `::` as it is once MONAI has parsed it."""

    def as_text(value: object) -> str:
        return os.fspath(value) if isinstance(value, os.PathLike) else f"<{type(value).__name__}>"

    content = {key: value for key, value in config.items() if key != "_meta_"}
    return dict(json.loads(json.dumps(content, default=as_text).replace("#", "::")))


def read_config(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8")
        config = json.loads(text)
    except FileNotFoundError:
        raise GasError(f"{path}: no such config. `gas init` makes a workspace that has them all.") from None
    except ValueError as error:
        raise GasError(f"{path}: is not valid JSON ({error}). Mend it.") from error
    if not isinstance(config, dict):
        raise GasError(f"{path}: is not a config, which is a JSON object of settings.")
    if "gas_monai.engines." in text:
        raise GasError(f"{path}: is a config of gas-monai 0.1.0. Run `gas init` anew, and copy your edits over.")
    return config


def _references(value: Any) -> Iterator[tuple[str, str]]:
    """Each top-level name that `value` refers to, with the key under it or else an empty one."""
    if isinstance(value, str) and value.startswith(("$", "@", "%")):
        yield from ((name, key or subscript) for name, key, subscript in _REFERENCE.findall(value.replace("#", "::")))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)


def reachable(config: Config, roots: Iterable[str], barriers: Collection[str] = ()) -> set[str]:
    """The top-level names that building `roots` takes, not counting what lies only behind `barriers`."""
    found, pending = set[str](), list(roots)
    while pending:
        if (name := pending.pop()) in config and name not in found and name not in barriers:
            found.add(name)
            pending += (other for other, _ in _references(config[name]))
    return found


def _in_use(config: Config, *more_roots: str) -> set[str]:
    """Any list of expressions can be run by its name, so each is a root."""
    steps = (
        name
        for name, value in config.items()
        if isinstance(value, list) and value and all(str(step).startswith("$") for step in value)
    )
    return reachable(config, [*steps, *_READ_BY_MONAI, *more_roots])


def configs_in(folder: Path) -> list[dict[str, Any]]:
    """A file there that is no config, such as a list of data, is left to whatever reads it."""
    return [plain(read_record(file)) for file in sorted(folder.glob("[!.]*.json"))]


def refuse_unused(config: Config, folder: Path, *run_ids: str) -> None:
    """MONAI accepts any setting, so a misspelt one would be ignored. `folder` holds the bundle's configs.

    An overlay may replace what used a setting. That is no fault, as long as nobody changed the setting.
    """
    config, files = plain(config), configs_in(folder)
    used = _used_settings(config, files, *run_ids)
    bases = [(_settings(file), _used_settings(file, files)) for file in files if "imports" in file]
    for name, value in _settings(config).items():
        if name not in used and not any(name in its_used and base[name] == value for base, its_used in bases):
            raise unused(name, used)


def _groups(config: Config) -> dict[str, dict[str, Any]]:
    """The plain dictionaries, such as `train`. A class checks its own arguments."""
    return {name: value for name, value in config.items() if isinstance(value, dict) and "_target_" not in value}


def _settings(config: Config) -> dict[str, Any]:
    nested = {f"{name}#{key}": item for name, group in _groups(config).items() for key, item in group.items()}
    return {name: value for name, value in {**config, **nested}.items() if not name.endswith("_desc_")}


def _used_settings(config: Config, files: Sequence[Config], *run_ids: str) -> set[str]:
    used, referred = _in_use(config, *run_ids), set(_references(config))
    for name, group in _groups(config).items():
        if name in used:
            keys = {key for other, key in referred if other == name}
            if "" in keys:  # it is passed on whole, so only the files can tell which keys it takes
                keys.update(*[file[name] for file in files if isinstance(file.get(name), dict)] or [group])
            used |= {f"{name}#{key}" for key in keys & group.keys()}
    return used


def unused(name: str, known: Iterable[str], user: str = "Nothing in this bundle uses") -> GasError:
    guess = "".join(f" Did you mean {match!r}?" for match in get_close_matches(name, sorted(known), n=1))
    return GasError(f"{user} the setting {name!r}.{guess}")


def wiring_digest(config: Config, parts: Iterable[str]) -> str:
    """A short hash of `parts` and of everything that they refer to."""
    content = plain({name: config[name] for name in reachable(config, parts, _RECORDED_APART)})
    return hashlib.sha256(json.dumps(_without_comments(content), sort_keys=True).encode()).hexdigest()[:16]


def _without_comments(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_comments(item) for key, item in value.items() if key != "_desc_"}
    return [_without_comments(item) for item in value] if isinstance(value, list) else value
