import subprocess
import sys

import pandas as pd
import polars as pl
import pytest

import knotwork
from knotwork.hosting import read_spec
from knotwork_service.client import Client, ServiceError
from tests.service.helpers import NEW, ROWS, SPEC


@pytest.fixture
def client(server_url):
    with Client(server_url) as client:
        yield client


def test_every_kind_of_table_gives_the_engines_answers(client, tmp_path):
    rows = {**ROWS, "site": [None, *ROWS["site"][1:]]}
    expected = knotwork.fit(SPEC, rows).predict(NEW, interval="prediction", level=0.8)
    pandas = pd.DataFrame(rows).assign(day=pd.Timestamp("2024-01-01"), flag=pd.array([True, None] * 60))
    pl.DataFrame(rows).write_csv(file := tmp_path / "rows.csv")
    for table in (rows, pl.DataFrame(rows).to_dicts(), pandas, pandas.convert_dtypes(), file, client.upload(str(file))):
        model = client.fit(SPEC, table, keep_rows=False)
        frame = client.predict(model, pl.DataFrame(NEW), interval="prediction", level=0.8)
        assert (model.metrics.n, frame["lower"].to_list()) == (119, expected.lower.tolist())


def test_a_pandas_category_of_numbers_is_a_category(client):
    rows = pd.DataFrame({"g": pd.Categorical([1, 2, 3, None] * 2), "y": [0, 5, 1, 9] * 2})
    model = client.fit({"method": "gam", "formula": "y ~ g"}, rows)
    assert client.predict(model, {"g": [2, 3]})["prediction"].to_list() == pytest.approx([5, 1])


def test_a_model_through_its_life(client):
    model = client.fit(read_spec(SPEC), ROWS, name="first")
    client.name("live", model)
    assert client.model("live").names == ["first", "live"]
    assert len(client.summary(model).rules) == model.metrics.leaves
    client.delete(model)
    with pytest.raises(ServiceError, match="named 'live' was deleted") as error:
        client.predict("live", NEW)
    assert error.value.status == 404


def test_a_failed_job_raises_the_servers_message(client):
    with pytest.raises(ServiceError, match="Did you mean 'wage'"):
        client.fit({**SPEC, "y": "wages"}, ROWS)


def test_choosing_a_model(client):
    curve, rows = {"method": "polynomial", "y": "wage", "x": "age"}, client.upload(ROWS)
    study = client.cross_validate(curve, ROWS, grid={"degree": range(1, 5, 3)}, folds=3, store=True)
    assert study.best.params == {"degree": 4} == {"degree": study.model.spec.degree}
    assert client.compare([result.spec for result in study.results], rows, folds=3).best.score == study.best.score


def test_a_doubt_about_the_model_is_a_warning(client):
    rows = {"x": list(range(40)), "y": [0] * 20 + [1] * 20}
    model = client.fit({"method": "linear", "y": "y", "x": "x", "family": "binomial"}, rows)
    with pytest.warns(UserWarning, match="separation"):
        client.predict(model, rows)


def test_scoring_names_and_provenance(client):
    line, curve = (
        client.fit({"method": "gam", "formula": f"wage ~ {term} + site"}, ROWS, name="live", tags={"term": term})
        for term in ("age", "ns(age, 3)")
    )
    assert (line.provenance.file, line.provenance.tags) == (None, {"term": "age"})
    assert client.anova([line, "live"]).models[1].label == "live"
    assert [each.model for each in client.history("live")] == [curve.id, line.id]
    assert [each.name for each in client.names()] == ["live"]
    with pytest.warns(UserWarning, match="unseen_level"):
        frame = client.predict("live", {"id": [2**62 + 1], "age": [30], "site": ["x"]}, unseen="null", keep=["id"])
    assert frame.select("id", "prediction").row(0) == (2**62 + 1, None)


def test_an_evaluation_and_its_plot(client, tmp_path):
    model = client.fit(SPEC, ROWS)
    expected = knotwork.evaluate(knotwork.fit(SPEC, ROWS), ROWS, by="site")
    assert client.evaluate(model, ROWS, by=["site"]).to_polars().equals(expected.to_polars())
    client.plot("evaluate", ROWS, tmp_path / "error.svg", model=model, kind="error")
    assert "root mean squared error" in (tmp_path / "error.svg").read_text()


def test_formulas_and_fields_as_keywords(client, tmp_path):
    (file := tmp_path / "rows.csv").write_text("x;y\n1;2,5\n2;-9\n3;4,5\n4;5\n5;7\n")
    model = client.fit("y ~ x", file, family="gamma", missing="-9", decimal="comma", name="line")
    assert (model.spec.family, model.metrics.n, model.names) == ("gamma", 4, ["line"])
    assert client.fit("wage ~ age", ROWS, missing="effect").spec.missing == "effect"
    formulas, options = ["wage ~ age", "wage ~ s(age)"], {"family": "student_t", "folds": 3}
    assert str(client.compare(formulas, ROWS, **options)) == str(knotwork.compare(formulas, ROWS, **options))
    assert str(client.cross_validate(formulas[0], ROWS, **options)) == str(
        knotwork.cross_validate(formulas[0], ROWS, **options)
    )


def test_a_model_goes_to_the_server_and_back(client, tmp_path):
    model = knotwork.fit("wage ~ s(age) + site", ROWS)
    stored = client.store(model, name="live")
    assert str(client.export("live")) == str(model)
    assert client.to_sql(stored, dialect="duckdb") == knotwork.to_sql(model, dialect="duckdb")
    client.report(stored, str(tmp_path / "report.html"))
    assert "sitenorth" in (tmp_path / "report.html").read_text()
    client.unname("live")
    assert client.model(client.models()[0]).names == []


def test_the_other_calls(client):
    uploaded = [client.upload({"x": [index]}) for index in range(101)]  # one more than a page
    assert {each.id for each in uploaded} <= {each.id for each in client.datasets()}
    assert client.dataset(uploaded[0].id) == uploaded[0]
    assert client.basis("ns(age, 3)", ROWS).to_polars().equals(knotwork.basis("ns(age, 3)", ROWS).to_polars())
    long = {"spec": SPEC, "data": ROWS, "grid": {"min_split": [*range(2, 1000)]}}  # or it might end first
    id = client.request("POST", "/cross-validate", json=long, headers={"Prefer": "respond-async"}).json()["id"]
    assert client.cancel(id).status == client.job(id).status == "cancelled"
    client.health()
    assert "knotwork_" in client.metrics()


def test_the_client_imports_neither_numba_nor_the_server(server_url):
    code = f"""
import sys
from knotwork_service.client import Client
client, rows = Client({server_url!r}), {ROWS!r}
model = client.fit("wage ~ s(age)", rows)
print(model, client.summary(model), client.effects(model), client.predict(model, rows), file=sys.stderr)
print(*{{"numba", "llvmlite", "fastapi", "starlette", "uvicorn", "knotwork_service.storage"}} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
