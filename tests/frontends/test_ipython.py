"""One notebook is run on a real kernel, and each test reads some of its cells."""

import pytest
from support import TIME_LIMIT_S, environment, python

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")
pytest.importorskip("ipykernel")

STATE = """
shell = get_ipython()
print(shell.events.callbacks, shell.ast_transformers, shell.showtraceback, torch.autograd._engine_run_backward)
print(torch.is_anomaly_enabled(), torch.overrides._get_current_function_mode(), torch.fx.traceback.format_stack)
"""
TRAIN = """
def train(clear):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(8):
        if clear:
            optimizer.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()
"""
CARRY = """
hidden = layer(hidden).tanh()
hidden.sum().backward()
"""
CELLS = {
    "import": "import torch, torch.fx.traceback\nlayer, hidden = torch.nn.Linear(2, 2), torch.ones(2)",
    "define": TRAIN,
    "before": STATE,
    "load": "%load_ext gradblame",
    "forward": "loss = torch.ones(1, requires_grad=True).exp()",
    "backward": "loss.backward()",
    "backward again": "loss.backward()",
    "backward a third time": "loss.backward()",
    "unrelated": "1 / 0",
    "healthy": "train(clear=True)",
    "silent": "train(clear=False)",
    "carry": CARRY,
    "carry again": CARRY,
    "overview": "%gradblame",
    "unload": "%unload_ext gradblame",
    "after": STATE,
    "unwatched": "loss.backward()",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code.strip()) for code in CELLS.values()])
    client = nbclient.NotebookClient(notebook, timeout=TIME_LIMIT_S, allow_errors=True)
    client.execute(cwd=str(folder), env=environment(IPYTHONDIR=str(folder)))
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def types(outputs):
    return [output.output_type for output in outputs]


def test_a_finding_shows_as_html_under_the_failing_cells_own_traceback(outputs):
    assert types(outputs["backward again"]) == ["error", "display_data"]
    error, shown = outputs["backward again"]
    assert "gradblame" not in "".join(error.traceback)
    assert "stale-graph" in shown.data["text/html"] and "In[7]" in shown.data["text/html"]
    assert "In[5]" in shown.data["text/plain"]


@pytest.mark.parametrize("cell", ["backward again", "backward a third time"])
def test_running_a_backward_cell_twice_is_explained_as_that(outputs, cell):
    assert "this cell was run twice" in outputs[cell][1].data["text/plain"]


def test_a_cell_that_carries_state_into_its_next_run_is_not_mistaken_for_that(outputs):
    text = outputs["carry again"][1].data["text/plain"]
    assert "`hidden`" in text and "run twice" not in text


def test_a_silent_fault_is_blamed_in_a_cell_from_before_the_loading(outputs):
    (shown,) = outputs["silent"]
    assert "[stale-grad]" in shown.data["text/plain"] and "--> In[2]:" in shown.data["text/plain"]


def test_other_cells_get_no_comment(outputs):
    assert [types(outputs[cell]) for cell in ("load", "backward", "healthy", "unrelated")] == [[], [], [], ["error"]]


def test_unloading_restores_everything(outputs):
    assert types(outputs["before"]) == ["stream"] and outputs["after"] == outputs["before"]
    assert types(outputs["unwatched"]) == ["error"]


def test_terminal_ipython_gets_text(tmp_path):
    typed = "\n".join(CELLS[name] for name in ("import", "load", "forward", "backward", "backward again")) + "\n"
    done = python(tmp_path, "-m", "IPython", "--simple-prompt", input=typed, env={"IPYTHONDIR": str(tmp_path)})
    assert "error[stale-graph]" in done.stderr and "--> In[" in done.stderr


def test_the_magic_shows_the_table_and_the_plots(outputs):
    (shown,) = outputs["overview"]
    assert "How the modules trained" in shown.data["text/html"] and "loss at In[2]:" in shown.data["text/html"]
    assert "at start" in shown.data["text/plain"] and "stale-grad" in shown.data["text/plain"]
