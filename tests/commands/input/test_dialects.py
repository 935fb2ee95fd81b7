"""The ways in which other programs write tables and sparse examples."""

import csv

import numpy as np
import pytest

from logs import click_log, fit, kinds, save
from support import result_of

LOG = click_log(1000)
LOG["city"] = LOG.city.replace("Oslo", 'The "Hub", north')
TEXT = LOG.to_csv(index=False)
LINES = TEXT.splitlines(keepends=True)
TABLES = {
    "a title with a comma": "Clicks, May\n\n" + TEXT,
    "seven titles": "A report\n" * 7 + TEXT,
    "a comment among the rows": "".join([*LINES[:500], "# checked so far\n", *LINES[500:]]),
    "joined files": "".join([*LINES[:500], LINES[0], *LINES[500:]]),
    "two colons": LOG.to_csv(index=False, sep="\1", quoting=csv.QUOTE_NONE, quotechar="\2").replace(
        "\1", "::"
    ),
    "backslashes": TEXT.replace('""Hub""', r"\"Hub\""),
}


@pytest.mark.parametrize("name", TABLES)
def test_clicks_and_edges_read_a_table_alike(name, tmp_path, out):
    plain, data = save(LOG, tmp_path / "plain.csv"), tmp_path / "data.txt"
    data.write_text(TABLES[name])
    assert fit(data, out)["digest"] == fit(plain, out)["digest"]
    assert result_of("inspect", data) == result_of("inspect", plain)
    graph = ["graph", "info", "--source", "user_id", "--target", "city", "--edges"]
    assert result_of(*graph, data) == result_of(*graph, plain)


def test_flags_name_a_separator_and_a_word_for_missing(tmp_path, out):
    frame = click_log(1000)
    frame.loc[::5, "price"] = np.nan
    data = tmp_path / "data.txt"
    data.write_text(frame.to_csv(index=False, na_rep="-999").replace(",", "~|~"))
    named = fit(data, out, "--separator", "~|~", "--missing=-999")["digest"]
    assert named == fit(save(frame, tmp_path / "plain.csv"), out)["digest"]


def sparse_digest(line, folder):
    """Of 400 examples that `line` writes from a label of 0 or 1 and two numbers."""
    numbers = np.random.default_rng(0).normal(size=(400, 2)).round(3).tolist()
    data = folder / "data.txt"
    data.write_text("".join(line(int(a > b), a, b) + "\n" for a, b in numbers))
    result = fit(data, folder / "model", "--test", data)
    assert result["test"]["auc"] > 0.95
    return result["digest"]


def test_a_label_may_have_a_weight(tmp_path):
    def weighted(weight):
        return sparse_digest(lambda y, a, b: f"{y}{weight(y)} 1:{a} 2:{b}", tmp_path)

    assert weighted(lambda _: ":1.0") == weighted(lambda _: "") != weighted(lambda y: f":{1 + y}")


def test_a_comment_may_touch_the_last_value(tmp_path):
    expected = sparse_digest(lambda y, a, b: f"{y} 1:{a} 10:{b}", tmp_path)
    assert sparse_digest(lambda y, a, b: f"{y} 1:{a} 10:{b}#doc{a}", tmp_path) == expected


@pytest.mark.parametrize("form", ["{} | a:{} | b:{}", "{} |x :{} :{}"])
def test_vowpal_wabbit_without_names(form, tmp_path):
    sparse_digest(form.format, tmp_path)
    assert result_of("inspect", tmp_path / "data.txt")["format"] == "vw"


def test_recbole_types_are_used_and_are_no_part_of_a_name(tmp_path):
    items = tmp_path / "films.item"
    rows = [f"{i * 2}\t{['elm fern', 'oak', 'ash elm'][i % 3]}\t{i % 2}\n" for i in range(60)]
    items.write_text("film:token\tkinds:token_seq\tlabel:float\n" + "".join(rows))
    assert kinds(items) == {"film": "categorical", "kinds": "list", "label": "label"}

    edges = tmp_path / "films.inter"
    edges.write_text("user_id:token\titem_id:token\trating:float\n1\t1\t3\n1\t2\t4\n2\t3\t2\n")
    for flags in ([], ["--source", "user_id:token"], ["--source", "user_id"]):
        found = result_of("graph", "info", "--edges", edges, *flags)
        assert found["node_types"] == {"item": 3, "user": 2}
