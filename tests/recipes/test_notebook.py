from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient


@pytest.mark.learning
@pytest.mark.timeout(3600)
def test_the_quickstart_runs_on_the_real_model(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / "recipes/quickstart.ipynb", as_version=4)
    NotebookClient(notebook, startup_timeout=600, resources={"metadata": {"path": str(tmp_path)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "".join(output.get("text", "") for output in outputs)
    print(text)
    assert "what feedback is worth" in text and "solved=True" in text
    (repair,) = [cell for cell in notebook.cells if "import read_rollouts" in cell.source]
    assert "def " in "".join(output.get("text", "") for output in repair.outputs)
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert (tmp_path / "outputs/quickstart/model.safetensors").exists()
