import io
import os
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

import bayesreg as br
from bayesreg._cli.main import main
from bayesreg._cli.options import COMMANDS

posix = pytest.mark.skipif(os.name != "posix", reason="needs modes and users")


@contextmanager
def redirected(encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    with redirect_stdout(stream), redirect_stderr(stream):
        yield lambda: stream.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_results_print_legibly_in_a_narrow_encoding(attitude, encoding):
    data = attitude.rename(columns={"learning": "Δλ"})
    fit, average = br.fit("rating ~ .", data), br.average("rating ~ .", data)
    with redirected(encoding) as read:
        print(fit, average, br.assess(fit, bootstrap=0), br.least_squares("rating ~ .", data))
        print(fit.marginals, fit.posterior, fit.prior, average.tables()["inclusion"])
        inclusion = repr(average.tables()["inclusion"]).splitlines()[3:-1]
    assert "\\" not in read()
    assert "?" not in read()
    assert inclusion[2].startswith("Deltalambda")
    assert len({line.index(".") for line in inclusion}) == 1


def test_commands_print_legibly_under_cp1252(data_dir):
    with redirected("cp1252") as read:
        assert main(["assess", str(data_dir / "warpbreaks.csv"), "breaks ~ wool * tension"]) == 0
        assert main(["fit", str(data_dir / "warpbreaks.csv"), "breaks ~ σ"]) == 2
        for command in COMMANDS:
            with pytest.raises(SystemExit):
                main([command, "--help"])
    assert "\\" not in read()
    assert all(part in read() for part in ("-----", "sigma is estimated", "no column 'sigma'"))


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_saving_over_a_file_keeps_its_mode(attitude, tmp_path, mode):
    fit, table = br.fit("rating ~ .", attitude), tmp_path / "table.csv"
    for path, save in (table, fit.tables()["sigma"].save), (tmp_path / "fit", None):
        path.touch()
        path.chmod(mode)
        save(path) if save else br.save(fit, path)
        assert stat.S_IMODE(path.stat().st_mode) == mode
        assert path.stat().st_size
    (tmp_path / "usual").touch()
    br.save(fit, tmp_path / "new")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


@contextmanager
def unprivileged():
    """No folder is read-only to root, so stop being root for a moment."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@posix
@pytest.mark.parametrize("flag", ["--save", "--checkpoint", "-o"])
def test_a_read_only_folder_is_refused_before_the_data_are_read(cli, flag):
    cli("average", "absent.csv", "y ~ .")  # imports what the command needs
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o555)
        os.chdir(folder)
        with unprivileged():
            outcome = cli("average", "absent.csv", "y ~ .", flag, Path(folder, "out.html"))
        os.chdir("..")
    assert outcome.status == 2
    assert outcome.err.endswith("out.html: the folder is read-only.\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("words", [["--help"], ["fit", "attitude.csv", "rating ~ ."]])
def test_a_full_disk_under_standard_output_is_one_plain_message(data_dir, words):
    words = [data_dir / word if word.endswith(".csv") else word for word in words]
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "bayesreg", *words]
        run = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert run.returncode == 2
    assert run.stderr == (
        "bayesreg: error: Cannot write to standard output: No space left on device.\n"
    )


def test_too_little_memory_is_one_plain_message(cli, monkeypatch):
    monkeypatch.setattr("bayesreg._cli.commands.execute", lambda *_: bytearray(2**62))
    outcome = cli("demo")
    assert outcome.status == 2
    assert outcome.err.startswith("bayesreg: error: There is not enough memory. Use fewer")
