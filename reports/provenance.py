"""What is known against the data, and what it takes to make the same figures again."""

from collections.abc import Iterator

from resgat.core.messages import message
from resgat.reports.render.blocks import Block, block, bullets, table
from resgat.reports.render.language import tr
from resgat.reports.stored import Stored

HASHES = {"code_hash": message("Code"), "config_hash": message("Config"), "data_hash": message("Data")}


def findings(stored: Stored) -> Iterator[Block]:
    yield block("section", tr("Data findings"))
    found = stored.findings
    yield bullets(found) if found else block("text", tr("The checks on the data found nothing to report."))


def provenance(stored: Stored) -> Iterator[Block]:
    about = stored.about
    rows = [[tr(title), about.get(key)] for key, title in HASHES.items() if key in about]
    rows.append([tr("Software"), ", ".join(f"{name} {version}" for name, version in about["versions"].items())])
    yield block("section", tr("Versions and hashes"))
    yield table([tr("Input"), tr("Hash or version")], rows, prose=True)
    yield block("note", tr("config.toml, beside this report, holds every setting."))
