"""Results as Markdown. A column such as `ours/theirs` is a ratio of times: below 1 is faster."""

_LIMITS = ("limit", "bound", "best")
_RATES = ("/s",)
_SPEED_UPS = ("textbook/",)  # theirs over ours


def is_ratio(column):
    return "/" in column and not column.endswith(_RATES) and not column.startswith(_SPEED_UPS)


def size_text(count):
    for shift, unit in ((30, "Gi"), (20, "Mi"), (10, "Ki")):
        if count and count % (1 << shift) == 0:
            return f"{count >> shift} {unit}"
    return f"{count:,}"


def cell(column, value):
    if value is None:
        return ""
    if isinstance(value, int) and (column.endswith("bytes") or column == "size"):
        return size_text(value)
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else str(value)
    if 0 < abs(value) < 0.01:
        return f"{value:.2g}"
    return f"{value:,.{2 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"


def markdown(headings, lines):
    header, *body = (f"| {' | '.join(line)} |" for line in [headings, *lines])
    return "\n".join([header, "|" + "---|" * len(headings), *body])


def table(rows):
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return markdown(columns, [[cell(name, row.get(name, "")) for name in columns] for row in rows])


def _case(row):
    """The cells before the first measurement."""
    cells = []
    for column, value in row.items():
        if isinstance(value, float) or column.endswith(("_us", "_ms")):
            break
        cells.append(value if isinstance(value, str) else f"{column} {cell(column, value)}")
    return ", ".join(cells)


def worst(results, to_limits):
    """Each benchmark's highest ratio to its peers, or to its limit; the highest first."""
    found = {}
    for result in results:
        for row in result["rows"]:
            for column, value in row.items():
                is_wanted = is_ratio(column) and column.endswith(_LIMITS) == to_limits
                name = result["benchmark"]
                if is_wanted and (value or 0) > found.get(name, {"ratio": 0})["ratio"]:
                    where = {"benchmark": name, "mpi": result["mpi"], "case": _case(row)}
                    found[name] = where | {"of": column, "ratio": float(value)}
    return sorted(found.values(), key=lambda entry: -entry["ratio"])
