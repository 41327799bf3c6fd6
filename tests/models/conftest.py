import pytest
import torch

from polystain_app.cli.main import main


@pytest.fixture(autouse=True)
def models_dir(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("POLYSTAIN_MODELS_DIR", str(tmp_path / "models"))
    return tmp_path / "models"


@pytest.fixture
def models_command(monkeypatch, capsys):
    """Runs `polystain models ...`; gives the exit status, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["polystain", "models", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run
