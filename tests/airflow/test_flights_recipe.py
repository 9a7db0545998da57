"""docs/recipes/flights.md, on made-up tables: first by its commands, and then by the dataset's DAG."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shardmill
from tests.support.airflow import Airflow
from tests.support.docs import follow, snippets
from tests.support.machine import ROOT

PAGE, AIRPORTS = "recipes/flights.md", ["JFK", "EWR", "LGA"]
PLANES = pd.DataFrame({"tailnum": [f"N{100 + n}" for n in range(50)], "year": np.arange(50) % 25 + 2000})


def write_day(day, rng):
    """Flights leave late in old planes, and in the wind that was reported an hour or two before."""
    start = pd.Timestamp(f"2026-03-{day:02}")
    hours = pd.MultiIndex.from_product([AIRPORTS, start + pd.to_timedelta(range(24), "h")])
    weather = hours.to_frame(index=False, name=["origin", "time_hour"])
    weather = weather.assign(wind=rng.integers(40, size=72), rain=rng.integers(5, size=72) / 2)
    flights = pd.DataFrame({
        "flight": np.arange(1500) + 10_000 * day,
        "departure": start + pd.to_timedelta(np.sort(rng.integers(60, 1440, size=1500)), "min"),
        "origin": rng.choice(AIRPORTS, 1500),
        "tailnum": rng.choice([*PLANES["tailnum"], "N999"], 1500),
    })  # fmt: skip
    known = flights.merge(PLANES, how="left").assign(time_hour=flights["departure"] - pd.Timedelta("1h"))
    known = pd.merge_asof(known, weather.sort_values("time_hour"), on="time_hour", by="origin")
    flights["delay"] = (known["wind"] + 2005 - known["year"].fillna(2012) + rng.normal(0, 4, 1500)).round()
    for folder, table in (("flights", flights), ("weather", weather)):
        Path(folder).mkdir(exist_ok=True)
        table.to_csv(f"{folder}/{day}.csv", index=False)
        os.utime(f"{folder}/{day}.csv", (day, day))  # long quiet
    return known


def test_raw_tables_go_through_the_dag_to_a_model_that_scores_a_raw_flight(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    PLANES.assign(seats=150 + PLANES["year"] % 7, maker="Acme").to_csv("planes.csv", index=False)
    first = write_day(1, rng)
    assert '"N999"' in follow(PAGE)["printed"]

    expected, airflow = pd.concat([first, write_day(2, rng)]), Airflow(tmp_path / "home", dags=ROOT / "dags")
    spec = snippets(PAGE, "yaml")[0]
    for path in ("flights/\n", "datasets/", "planes.csv", "weather/"):
        spec = spec.replace(f" {path}", f" {tmp_path}/{path}")
    (airflow.specs / "flights.yaml").write_text(spec)
    done = airflow.dags_test("shardmill_flights")
    assert done.returncode == 0, done.stdout[-5000:]

    rows = shardmill.load("datasets/flights").to_pandas(["train", "test"]).sort_values("flight")
    assert rows["sky_wind"].tolist() == expected["wind"].tolist()
    np.testing.assert_array_equal(rows["plane_age"], 2026 - expected["year"])
    exec("\n".join(snippets(PAGE)), names := {})
    assert names["auc"] > 0.95
    weather = pd.read_csv("weather/2.csv").set_index(["origin", "time_hour"])
    wind, rain = weather.loc["JFK", "2026-03-02 13:00:00"]
    like = {"plane_age": 19, "plane_seats": 150 + 2007 % 7, "sky_wind": wind, "sky_rain": rain}
    figures = names["data"].statistics_of("train")
    x = [(like[name] - figures[name].mean) / figures[name].std for name in names["data"].vectors["x"]]
    assert names["risk"] == pytest.approx(names["model"].predict_proba([x])[0, 1], abs=1e-4)
