"""Shows that a change leaves seeded results bit-identical.

    python tests/same_draws/same_draws.py write before.json    # before the change
    python tests/same_draws/same_draws.py check before.json    # after it

Only public names are used, so PYTHONPATH may point at another checkout. A third argument is a
regular expression that selects cases. Digests depend on the machine, so none are committed.
"""

import hashlib
import json
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", MPLBACKEND="Agg")

import numpy as np
from seeded_cases import CASES

import sgmc


def digest(value):
    """Text in full, so that a difference can be read, and arrays by their hash."""
    if isinstance(value, sgmc.Trace):
        parts = "draws", "weights", "names", "settings", "stats", "warnings"
        return {name: digest(getattr(value, name)) for name in parts}
    if isinstance(value, dict):
        return {str(key): digest(part) for key, part in value.items()}
    if isinstance(value, np.ndarray):
        data = repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
        return f"{value.dtype}{value.shape} {hashlib.sha256(data).hexdigest()[:16]}"
    if isinstance(value, tuple | list):
        return [digest(part) for part in value]
    if type(value).__name__ == "TopicNames":
        return digest(list(value))
    return re.sub(r"sgmc(\.\w+)+\.| at 0x\w+|/tmp\S*", "", str(value))


def outcome(case):
    with warnings.catch_warnings(record=True) as caught, tempfile.TemporaryDirectory() as folder:
        warnings.simplefilter("always")
        try:
            value = case(Path(folder))
        except Exception as error:
            value = {"error": f"{type(error).__name__}: {error}"}
        said = [w.message for w in caught if issubclass(w.category, sgmc.SamplingWarning)]
        return digest({"value": value, "warned": said})


def differences(before, after, path=""):
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        before, after = dict(enumerate(before)), dict(enumerate(after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            yield from differences(before.get(key), after.get(key), f"{path}/{key}")
    elif before != after:
        yield f"    {path}: {before!s:.200} -> {after!s:.200}"


def main(mode, path, pattern=""):
    names = [name for name in CASES if re.search(pattern, name)]
    if mode == "write":
        found = {name: outcome(CASES[name]) for name in names}
        Path(path).write_text(json.dumps(found, indent=1))
        print(f"Recorded {len(found)} cases of {Path(sgmc.__file__).parent}.")
        return 0
    recorded, changed = json.loads(Path(path).read_text()), 0
    for name in names:
        if lines := list(differences(recorded[name], outcome(CASES[name]))):
            changed += 1
            print(name, *lines[-3:], sep="\n", flush=True)
    print(f"{changed} of {len(names)} cases differ in {Path(sgmc.__file__).parent}.")
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
