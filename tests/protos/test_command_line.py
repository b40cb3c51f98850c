import pytest
import typer

from protos.command_line import run
from protos.errors import BudgetSpent, InvalidInput


@pytest.mark.parametrize(
    ("error", "exit_code", "message"),
    [
        (BudgetSpent("none left"), 5, "error: none left\n"),
        (InvalidInput("é\x1b[2J\u202e\nerror: x"), 2, "error: é\\x1b[2J\\u202e\n  error: x\n"),
        (FileNotFoundError(2, "No such file", "a.csv"), 1, "error: a.csv: No such file\n"),
    ],
)
def test_a_refusal_is_a_message_and_an_exit_code(monkeypatch, capsys, error, exit_code, message):
    app = typer.Typer()

    @app.command()
    def refuse():
        raise error

    monkeypatch.setattr("sys.argv", ["refuse"])
    with pytest.raises(SystemExit) as ended:
        run(app)
    assert (ended.value.code, *capsys.readouterr()) == (exit_code, "", message)
