import pytest
import torch

from gradblame.compat.precision import no_tf32


def settings():
    return torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32


def test_it_works_while_pytorchs_flags_are_frozen(monkeypatch):
    monkeypatch.setitem(torch.backends.flags_frozen.__globals__, "flags_frozen", lambda: True)
    with pytest.raises(RuntimeError, match="not allowed"):
        torch.backends.cudnn.allow_tf32 = False
    with no_tf32():
        assert settings() == ("highest", False)
    assert settings() == ("highest", True)


def test_the_programs_precision_comes_back():
    torch.set_float32_matmul_precision("medium")
    try:
        with no_tf32():
            assert settings() == ("highest", False)
        assert settings() == ("medium", True)
    finally:
        torch.set_float32_matmul_precision("highest")
