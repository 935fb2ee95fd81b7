"""Each row gets its own score, and a value means the same however it is spelled."""

import io

import numpy as np
import pandas as pd
import pytest

from http_client import serving
from logs import click_log, fit, kinds, save, scores
from support import predictions, refusal, result_of, rowmill

LOG = click_log(2000)
NEW = click_log(50, seed=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spellings")
    fit(save(LOG, folder / "data.csv"), folder / "model")
    return folder / "model"


def test_a_row_of_empty_cells_gets_a_score(model):
    rows = NEW.drop(columns="click").reindex([0, -1, 1])
    found = scores(model, rows)
    assert (len(found), found[::2]) == (3, scores(model, NEW[:2]))


def test_a_stray_quote_swallows_no_rows(tmp_path, out):
    queries = ['"iphone 15' if i == 200 else 'tv 55"' if i == 700 else "shoes" for i in range(1000)]
    data = tmp_path / "data.tsv"
    data.write_text("click\tquery\n" + "".join(f"{i % 2}\t{q}\n" for i, q in enumerate(queries)))
    assert fit(data, out, "--epochs", 1)["examples"] == 1000
    assert len(predictions(out, data)) == 1000


def test_files_are_scored_in_the_order_given(model, tmp_path):
    second, tenth = save(NEW[:3], tmp_path / "part2.csv"), save(NEW[3:], tmp_path / "part10.csv")
    assert predictions(model, second, tenth).tolist() == scores(model, NEW)


def test_what_is_written_opens_in_pandas_and_runs_in_no_spreadsheet(tmp_path, out):
    names = ['"Big Apple', "Oslo", 'Paris"', "=1+1", "@SUM(A1)", "-2+3", "'=a"]
    frame = LOG.assign(city=np.resize(names, len(LOG)))
    data = save(frame, tmp_path / "data.csv")
    fit(data, out)
    kept = rowmill("predict", out, "--data", data, "--keep", "city").stdout
    exported = tmp_path / "vectors.tsv"
    rowmill("export", out, "--to", "tsv", "--out", exported)
    for text in (kept, exported.read_text()):
        table = pd.read_csv(io.StringIO(text), sep="\t", header=None, dtype=str)
        assert len(table) == text.count("\n")
        assert not table.isin(["=1+1", "@SUM(A1)", "-2+3"]).any(axis=None)

    # If an id came back changed, it would be one more row.
    again = fit(data, tmp_path / "again", "--pretrained", f"city={exported}")
    assert again["rows"] == result_of("inspect", out)["rows"]


def test_a_file_without_names_that_lacks_a_column_is_refused(tmp_path, out):
    frame = LOG.assign(user_id="u" + LOG.user_id.astype(str), price=np.resize(list("abc"), 2000))
    fit(save(frame, tmp_path / "data.csv", header=False), out)
    expected = scores(out, frame, header=False)
    assert scores(out, frame.drop(columns="click"), header=False) == expected
    cut = save(frame.drop(columns="price"), tmp_path / "cut.csv", header=False)
    assert "column" in refusal("predict", out, "--data", cut)


def test_grouped_numbers_are_read_as_in_training(tmp_path, out):
    def european(price, form):
        return form.format(price).translate(str.maketrans(",.", ".,"))

    frame = LOG.assign(price=[european(40 * price, "{:,.2f}") for price in LOG.price])
    fit(save(frame, tmp_path / "data.csv", sep=";"), out)
    rows = NEW[:2]
    with_cents = scores(out, rows.assign(price=["2.400,00", "1.500,00"]), sep=";")
    assert scores(out, rows.assign(price=["2.400", "1.500"]), sep=";") == with_cents
    assert scores(out, rows.assign(price=[2400.5, 1500.5])) == pytest.approx(with_cents, abs=0.01)


DAYS = pd.to_datetime("2026-01-01") + pd.to_timedelta(LOG.user_id % 5, unit="D")
SPELLINGS = {
    "zeros": (LOG.user_id.map("{:05}".format), LOG.user_id),
    "exponents": (LOG.user_id.map("{:e}".format), LOG.user_id),
    "booleans": (LOG.user_id % 2 == 0, 1 - LOG.user_id % 2),
    "upper case": (LOG.user_id % 2 == 0, np.where(LOG.user_id % 2 == 0, "TRUE", "FALSE")),
    "dates": (DAYS.dt.strftime("%Y-%m-%d"), DAYS.dt.strftime("%Y-%m-%dT00:00:00")),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_another_spelling_of_an_id_gets_the_same_score(name, tmp_path, out):
    trained, scored = (LOG.assign(user_id=values) for values in SPELLINGS[name])
    fit(save(trained, tmp_path / "data.csv"), out, "--epochs", 2)
    assert scores(out, scored) == scores(out, trained) != scores(out, trained.assign(user_id=""))


def test_the_width_of_a_float_does_not_matter(tmp_path, out):
    narrow = LOG.assign(price=((LOG.price // 5 + 0.1) / 3).astype(np.float32))
    fit(save(narrow, tmp_path / "data.parquet"), out)
    expected = scores(out, narrow, name="narrow.parquet")
    wide = narrow.astype({"price": np.float64})
    assert scores(out, wide, name="wide.parquet") == expected
    assert scores(out, wide) == scores(out, narrow) == expected
    with serving(out) as client:
        assert client.predict(wide[:50].to_dict("records"))["predictions"] == expected[:50]


@pytest.mark.parametrize("word", ["None", "-", "<NA>", "NaN", "nan"])
def test_a_word_for_nothing_among_numbers_is_missing(word, tmp_path, out):
    frame = LOG.assign(price=LOG.price.where(LOG.index % 9 != 0))
    expected = fit(save(frame, tmp_path / "clean.csv"), out)["digest"]
    assert fit(save(frame, tmp_path / "data.csv", na_rep=word), out)["digest"] == expected


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_namibia_is_a_country(name, tmp_path, out):
    frame = LOG.assign(city=np.resize(["DE", "NA", "FR", None, "US"], len(LOG)))
    fit(save(frame, tmp_path / name), out)
    rows = NEW[:1]
    assert scores(out, rows.assign(city="NA")) != scores(out, rows.assign(city=""))

    fit(save(LOG.assign(city=LOG.city.replace("Oslo", "NA")), tmp_path / "words.csv"), out)
    assert scores(out, rows.assign(city="NA")) == scores(out, rows.assign(city=""))


@pytest.mark.parametrize(
    ("encoding", "city"), [("gbk", "北京"), ("windows-1252", "Malmö"), ("utf-16le", "北京")]
)
def test_another_encoding_must_be_named(encoding, city, tmp_path, out):
    frame = LOG.assign(city=LOG.city.where(LOG.index % 7 != 5, city))
    data = save(frame, tmp_path / "data.csv", encoding=encoding)
    message = refusal("train", "--data", data, "--out", out)
    assert message.startswith(f"{data}:{1 if '16' in encoding else 7}: ")
    assert "--encoding" in message
    named = fit(data, out, "--encoding", encoding)["digest"]
    assert named == fit(save(frame, tmp_path / "plain.csv"), out)["digest"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16le", "utf-16be", "utf-32le", "utf-32be"])
def test_a_byte_order_mark_declares_the_encoding(encoding, model, tmp_path):
    data = tmp_path / "marked.csv"
    data.write_bytes(("\ufeff" + NEW.to_csv(index=False)).encode(encoding))
    assert predictions(model, data).tolist() == scores(model, NEW)


def test_words_between_bars_are_a_list(tmp_path):
    genres = ["Comedy", "Drama", "Comedy|Romance", "War", "Romance", "Drama|War"]
    frame = LOG.assign(genres=np.resize(genres, len(LOG)))
    assert kinds(save(frame, tmp_path / "data.csv"))["genres"] == "list"


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "row"])
def test_row_numbers_are_left_out(name, tmp_path, out):
    frame = LOG.sort_values("click", ignore_index=True)
    expected = fit(save(frame, tmp_path / "plain.csv"), out)["digest"]
    numbered = save(frame, tmp_path / "numbered.csv", index=True, index_label=name)
    assert fit(numbered, out)["digest"] == expected
    assert len(scores(out, NEW)) == len(NEW)


@pytest.mark.parametrize("copies", [1, 2])
def test_only_a_unique_column_is_called_so(copies, tmp_path):
    frame = click_log(20_000)
    frame["visit"] = [f"v{i // copies}" for i in frame.index]
    warnings = result_of("inspect", save(frame, tmp_path / "data.csv"))["warnings"]
    assert any("unique" in warning for warning in warnings) == (copies == 1)


def test_a_row_of_totals_is_no_example(model, tmp_path, out):
    plain = save(LOG, tmp_path / "plain.csv")
    data = tmp_path / "data.csv"
    data.write_text(plain.read_text() + f"{LOG.click.sum()},Total,,{LOG.price.sum():.2f}\n")
    assert (
        fit(data, out, "--label", "price")["digest"]
        == fit(plain, out, "--label", "price")["digest"]
    )
    assert len(predictions(model, data)) == len(LOG)


def test_inspect_counts_the_bad_lines(tmp_path):
    data = tmp_path / "data.csv"
    data.write_text("label,tree\n" + "1,elm\n0,oak\n1,ash\n0,fir,yew\n" * 10)
    found = result_of("inspect", data)
    assert (found["records"], found["bad_lines"]) == (40, 10)
    assert f"{data}:5: found 3 columns" in found["warnings"][-1]
