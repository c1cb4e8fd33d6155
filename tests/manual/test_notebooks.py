from pathlib import Path

import nbclient
import nbformat
import pytest

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[2] / "experiments/notebooks"
IN_ORDER = [["own_data"], ["multi_game", "saved_model"]]


def test_no_notebook_is_left_out():
    assert {path.stem for path in FOLDER.glob("*.ipynb")} == {x for run in IN_ORDER for x in run}


@pytest.mark.release
@pytest.mark.parametrize("names", IN_ORDER, ids="+".join)
def test_notebooks_run_to_an_exported_policy_and_a_picture(names, tmp_path, monkeypatch):
    """The multi-game one trains on JAX, and the next loads its run under TensorFlow."""
    monkeypatch.setenv("TF_DT_SMALL", "1")
    for name in names:
        notebook = nbformat.read(FOLDER / f"{name}.ipynb", 4)
        nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    assert list(tmp_path.glob("runs/**/saved_model.pb"))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
