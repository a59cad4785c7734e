"""Keep what this release stores, for later releases to open: `python -m tests.stored.make format-2`.

Run it once for each new storage format. Never run it again for a format that has been released.
"""

import json
import shutil
import sys
from pathlib import Path

from fastapi.testclient import TestClient

from knotwork_service.app import create_app
from knotwork_service.examples import CURVE, FITS
from knotwork_service.services import Services
from knotwork_service.settings import Settings

ROWS = {
    **CURVE,
    "z": [x * 28 % 11 for x in CURVE["x"]],
    "group": ["a", "b", "b", "a", "b"] * 8,
    "day": [f"2024-{1 + row // 4:02}-{1 + row % 4 * 7:02}" for row in range(40)],
    "count": [round(2.5 ** (y + 1)) * (1 + row % 3) for row, y in enumerate(CURVE["y"])],
}
MANY = {"x": [row / 600 for row in range(6000)], "y": [(row / 2000) ** 2 + row % 7 / 9 for row in range(6000)]}
SPECS = {
    "smooths": {"method": "gam", "formula": "y ~ s(x, k=5, by=group) + s(z, k=4, period=11) + ns(day, 2)"},
    "counts": {
        "method": "gam",
        "formula": "count ~ s(x, k=5) + re(group) + offset(log1p(z))",
        "family": "negative_binomial",
    },
    "quantiles": {"method": "gam", "formula": 'y ~ s(x, k=5, shape="convex")', "quantiles": [0.1, 0.9]},
    "lasso": {"method": "polynomial", "x": "x", "y": "y", "penalty": "lasso"},
}


def main(folder):
    folder.mkdir()
    services = Services.open(Settings(data_dir=folder / "data"))
    services.warm.set()
    with TestClient(create_app(services), "http://localhost") as api:
        text = "\n".join(",".join(map(str, row)) for row in [ROWS, *zip(*ROWS.values(), strict=True)])
        dataset = api.post("/datasets", content=text, headers={"Content-Type": "text/csv"}).json()["id"]
        calls = [call | {"name": name} for name, call in FITS.items()]
        calls += [{"spec": spec, "dataset": dataset, "name": name} for name, spec in SPECS.items()]
        calls += [{"spec": FITS["loess"]["spec"], "data": MANY, "name": "large-loess", "keep_rows": False}]
        models = {}
        for call in calls:
            api.post("/fit", json=call).raise_for_status()
            name = call["name"]
            predicted = api.post("/predict", json={"model": name, "dataset": dataset, "interval": "confidence"}).json()
            models[name] = {
                "has_rows": call.get("keep_rows", True),
                "predicted": {key: predicted[key] for key in ("prediction", "se", "quantiles") if key in predicted},
                "export": api.get(f"/models/{name}/export").json(),
            }
    shutil.rmtree(folder / "data" / "scratch")
    (folder / "expected.json").write_text(json.dumps({"dataset": dataset, "models": models}))


if __name__ == "__main__":
    main(Path(__file__).with_name(sys.argv[1]))
