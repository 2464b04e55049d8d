from gradblame.render.printer import Progress


def test_progress_shows_on_stderr_only_once_the_wait_is_over(capsys):
    Progress(wait=3600)("comparing")
    assert capsys.readouterr() == ("", "")
    Progress(wait=0)("comparing")
    out, err = capsys.readouterr()
    assert out == "" and err.startswith("check_gradients: comparing (forward pass 1")
