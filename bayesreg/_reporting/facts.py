"""Lines that several kinds of result put in a report's record."""

from pathlib import Path

from bayesreg._data.summary import DataSummary


class Verbatim(str):
    """A fact that is set as code."""


def data_facts(summary: DataSummary) -> dict[str, str]:
    """Say which data were used, without the folder that held them."""
    name = Path(summary.source).name if summary.source else "A table in memory"
    return {
        "Data": f"{name}. {summary.sentences()[0]}",
        "Data fingerprint (SHA-256)": Verbatim(summary.fingerprint),
    }
