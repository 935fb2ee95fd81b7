"""A Model is one model for life, in any process."""

import copy
import gc
import pickle
import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal

import rowmill

FM = {"model": "fm", "epochs": 2, "quiet": True}


@pytest.fixture
def days(tmp_path):
    paths = [tmp_path / "monday.csv", tmp_path / "tuesday.csv"]
    for day, path in enumerate(paths):
        rows = "".join(f"{(n + day) % 2},u{n % 10}\n" for n in range(300))
        path.write_text("click,user\n" + rows)
    return paths


@pytest.mark.parametrize("later", ["overwrite", "init_from"])
def test_a_later_run_in_its_folder_does_not_change_a_model(later, days, tmp_path):
    expected = rowmill.train(days[0], **FM)
    out = tmp_path / "model"
    model = rowmill.train(days[0], out=out, **FM)
    (out / "notes.txt").write_text("not part of any model")
    for _ in range(2):
        rowmill.train(days[1], out=out, **FM, **{later: True if later == "overwrite" else out})
    assert_array_equal(model.predict(days[0]), expected.predict(days[0]))

    model.save(tmp_path / "saved")
    assert rowmill.load(tmp_path / "saved").digest == model.digest == expected.digest
    assert model.digest in (tmp_path / "saved/report.html").read_text()
    assert not (tmp_path / "saved/notes.txt").exists()
    with pytest.raises(rowmill.InputError, match="exists already"):
        model.save(out)


@pytest.mark.parametrize("used", [False, True])
def test_a_pickle_or_a_copy_outlives_the_model(used, days, tmp_path):
    model = rowmill.train(days[0], **FM)
    if used:
        model.predict(days[0])
    (tmp_path / "pickle").write_bytes(pickle.dumps(model))
    twin, result = copy.deepcopy(model), model.result
    expected, folder = model.predict(days[0]), model.path
    del model
    gc.collect()
    assert not folder.exists()

    assert_array_equal(twin.predict(days[0]), expected)
    assert twin.result == result
    script = (
        "import pickle; print(pickle.load(open('pickle', 'rb')).predict('monday.csv').tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.strip() == str(expected.tolist())


def test_tables_are_not_saved_over_another_programs_index(tmp_path):
    (tmp_path / "tables.json").write_text('["orders"]')
    with pytest.raises(rowmill.InputError, match="did not write"):
        rowmill.Table(2).save(tmp_path)
    assert (tmp_path / "tables.json").read_text() == '["orders"]'
