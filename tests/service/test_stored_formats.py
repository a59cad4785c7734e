"""Whatever a release stored must open in every later one. tests/stored/make.py made these folders."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

FORMATS = sorted(Path(__file__).parents[1].glob("stored/format-*"))


def numbers(value):
    return np.array(list(value.values()) if isinstance(value, dict) else value, float)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_old_models_exports_and_data_sets_open_whole(folder, data_dir, start_api):
    shutil.copytree(folder / "data", data_dir)
    api, expected = start_api(), json.loads((folder / "expected.json").read_text())
    for name, old in expected["models"].items():
        imported = api.post("/models", json=old["export"]).json()["id"]
        for model in (name, imported):
            call = {"model": model, "dataset": expected["dataset"], "interval": "confidence"}
            reply = api.post("/predict", json=call).json()
            for key, values in old["predicted"].items():
                assert_allclose(numbers(reply[key]), numbers(values), rtol=1e-9, atol=1e-12, err_msg=name)
        assert api.get(f"/models/{name}/summary").status_code == 200
        assert api.get(f"/models/{name}/diagnostics").status_code == (200 if old["has_rows"] else 409)
