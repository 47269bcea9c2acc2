import pytest

from tf_lifelong.cli import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in `tmp_path`, check its exit status, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            code = exit.code
        output = capsys.readouterr()
        assert code == status, output.err
        return output

    return run
