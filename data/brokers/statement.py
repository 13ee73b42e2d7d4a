"""Interactive Brokers' activity statement, in which each row begins with its section and its kind."""

from resgat.data.brokers.rows import Row

POSITIONS, TRADES = "Open Positions", "Trades"
KINDS = ["Header", "Data", "Total", "SubTotal", "Notes"]
BASE = "Base Currency Summary"


def is_statement(rows: list[Row]) -> bool:
    return any(row.cells[1:2] == ["Header"] for row in rows[:5])


def as_plain_table(rows: list[Row], section: str) -> list[Row]:
    """The section as a table, under the statement's last day and its cash."""
    fields = {row.cells[2]: row for row in rows if row.cells[1:2] == ["Data"] and len(row.cells) > 3}
    plain = []
    if period := fields.get("Period"):
        plain.append(period._replace(cells=[f"Date: {period.cells[3].split(' - ')[-1]}"]))
    base = fields["Base Currency"].cells[3] if "Base Currency" in fields else "USD"
    cash = [row for row in rows if row.cells[:3] == ["Cash Report", "Data", "Ending Cash"] and len(row.cells) > 4]
    for row in [row for row in cash if row.cells[3] != BASE] or cash:
        if row.is_open:
            raise row.refusal("the statement is cut short. Download it again.")
        plain.append(row._replace(cells=[base if row.cells[3] == BASE else row.cells[3], row.cells[4]]))
    own = [row for row in rows if row.cells[:1] == [section] and row.cells[1:2] != ["Notes"]]
    if own and own[-1].cells[1:2] not in (["Total"], ["SubTotal"]):
        raise own[-1].refusal("the section ends without its total, as if cut short. Download the statement again.")
    if not own and section == POSITIONS:
        raise rows[0].refusal(f"the statement has no section '{section}'. If the account holds only cash, give --cash.")
    for row in rows[rows.index(own[0]) : rows.index(own[-1])] if own else []:
        if row.filled and row.cells[:2] not in ([section, kind] for kind in KINDS):
            raise row.refusal(f"it is no row of the section '{section}'. Download the statement again.")
    table = [row._replace(cells=row.cells[2:]) for row in own if row.cells[1] in ("Header", "Data")]
    return plain + (table or [rows[0]._replace(cells=["Symbol", "Quantity", "T. Price"])])
