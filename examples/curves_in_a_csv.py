"""For your own table: does a GAM beat straight lines, and which columns gain from a curve?"""

import argparse
import sys
from pathlib import Path

from knotwork_service.client import Client, ServiceError
from knotwork_service.storage.datasets import Dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", type=Path)
parser.add_argument("y", help="the column to predict")
parser.add_argument("x", nargs="*", help="the columns to predict it from; by default, all other numbers")
parser.add_argument("--url", default="http://127.0.0.1:8000", help="the server")
parser.add_argument("--out", type=Path, default=Path(__file__).parent / "output", help="the folder for pictures")
options = parser.parse_args()
if not options.csv.is_file():
    parser.error(f"there is no file {options.csv}")


def quoted(name):
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def gam(columns, curved):
    terms = [f"s({quoted(name)})" if name in curved else quoted(name) for name in columns]
    return {"method": "gam", "formula": f"{quoted(options.y)} ~ {' + '.join(terms)}"}


def report(client, dataset):
    numbers = [column.name for column in dataset.columns if column.type == "number" and column.name != options.y]
    columns = options.x or numbers
    specs = [gam(columns, []), *(gam(columns, [name]) for name in columns)]
    lines, *curves = client.compare(specs, dataset).results
    scores = {name: each.score for name, each in zip(columns, curves, strict=True) if not each.error}
    reply = client.compare([gam(columns, []), gam(columns, scores)], dataset)

    print(f"Held-out mean squared error on {reply.n} rows:")
    for label, each in zip(("linear", "GAM"), reply.results, strict=True):
        print(f"  {label:20}", each.error or f"{each.score:.4g} ± {each.se:.2g}")
    print("Change in the linear model's error when one column may curve:")
    for name in sorted(scores, key=scores.get):
        print(f"  {name:20} {scores[name] / lines.score - 1:+.1%}")
    if straight := [name for name in columns if name not in scores]:
        print("These cannot take a curve:", ", ".join(straight))
    client.plot("fit", dataset, options.out / f"{options.csv.stem}_effects.svg", spec=reply.best.spec, kind="effects")
    print("Pictures are in", options.out)


try:
    with Client(options.url) as client:
        csv = {"content": options.csv.read_bytes(), "headers": {"Content-Type": "text/csv"}}
        dataset = Dataset.model_validate(client.request("POST", "/datasets", **csv).json())
        try:
            report(client, dataset)
        finally:
            client.delete(dataset)
except ServiceError as error:
    sys.exit(str(error))
