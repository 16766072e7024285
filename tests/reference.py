"""Access to the reference answers, which lie beside the checkout and are never copied into it."""

import json
import os
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "reference"


@cache
def load(name):
    if not (FOLDER / name).exists() and not os.environ.get("CI"):
        pytest.skip(f"the reference answers are not at ../shared/reference/{name}")
    return json.loads((FOLDER / name).read_text())


def general_case(name):
    """Return a case of general.json and its data."""
    case = next(case for case in load("general.json")["cases"] if case["id"] == name)
    return case, pd.read_csv(FOLDER / case["data"])
