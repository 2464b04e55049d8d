from xml.etree import ElementTree

import pytest
from support import python, write

SUITE = """
    import unittest
    import pytest, torch

    def train(clear):
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(8):
            if clear:
                optimizer.zero_grad()
            model(torch.randn(8, 4)).square().mean().backward()
            optimizer.step()

    @pytest.fixture
    def used_loss():
        loss = torch.ones(1, requires_grad=True).exp()
        loss.backward()
        return loss

    @pytest.fixture
    def broken(used_loss):
        used_loss.backward()

    def test_crash(used_loss):
        used_loss.backward()

    def test_crash_in_setup(broken):
        pass

    def test_expected_crash(used_loss):
        with pytest.raises(RuntimeError):
            used_loss.backward()

    def test_silent():
        train(clear=False)

    def test_healthy():
        train(clear=True)

    def test_unrelated():
        assert 1 == 2

    def test_skipped():
        pytest.skip()

    class Old(unittest.TestCase):
        def test_unittest_crash(self):
            loss = torch.ones(1, requires_grad=True).exp()
            loss.backward()
            loss.backward()

        def test_unittest_silent(self):
            train(clear=False)
"""
CRASHES = {"test_crash", "test_crash_in_setup", "test_unittest_crash"}
SILENT = {"test_silent", "test_unittest_silent"}


def run_pytest(folder, *flags):
    """The output, and the report of each test that failed."""
    only_ours = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = python(folder, "-m", "pytest", "-p", "gradblame", "--junitxml", "tests.xml", *flags, env=only_ours)
    cases = ElementTree.parse(folder / "tests.xml").iter("testcase")
    return done.stdout, {case.get("name"): end.text for case in cases for end in case if end.tag != "skipped"}


def test_findings_join_the_failing_tests_report_and_change_no_outcome(tmp_path):
    write(tmp_path / "test_model.py", SUITE)
    output, failed = run_pytest(tmp_path, "--gradblame")
    assert set(failed) == CRASHES | {"test_unrelated"}
    for name in CRASHES:
        assert failed[name].count("error[stale-graph]") == 1 and "--> test_model.py:" in failed[name]
        assert "gradblame/" not in failed[name]
    assert "- gradblame -" not in failed["test_unrelated"]
    passed = output.partition("faults in tests that passed")[2]
    assert passed.count("[stale-grad]") == 2 and "test_healthy" not in passed and "test_expected_crash" not in passed


@pytest.mark.parametrize("workers", [[], ["-p", "xdist", "-n", "2"]], ids=["alone", "xdist"])
def test_strict_fails_a_test_on_a_silent_fault(tmp_path, workers):
    if workers:
        pytest.importorskip("xdist")
    write(tmp_path / "test_model.py", SUITE)
    _, failed = run_pytest(tmp_path, "--gradblame-strict", *workers)
    assert set(failed) == CRASHES | SILENT | {"test_unrelated"}
    assert all("[stale-grad]" in failed[name] for name in SILENT)
    assert all("error[stale-graph]" in failed[name] for name in CRASHES)


def test_faults_in_passing_tests_come_back_from_xdist_workers(tmp_path):
    pytest.importorskip("xdist")
    write(tmp_path / "test_model.py", SUITE)
    output, failed = run_pytest(tmp_path, "--gradblame", "-p", "xdist", "-n", "1", "-k", "silent")
    assert not failed and output.count("[stale-grad]") == len(SILENT)


def test_without_a_flag_nothing_is_imported(tmp_path):
    write(
        tmp_path / "test_light.py",
        """
        import sys
        def test_light():
            assert "gradblame.frontends.pytest_plugin" in sys.modules
            assert "torch" not in sys.modules and "gradblame.settings" not in sys.modules
        """,
    )
    assert "1 passed" in run_pytest(tmp_path)[0]


def test_bad_settings_are_a_usage_error(tmp_path):
    write(tmp_path / "pyproject.toml", "[tool.gradblame]\nlevel = 'loud'")
    done = python(tmp_path, "-m", "pytest", "--gradblame")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR and "unknown level 'loud'" in done.stderr
