"""A section's results as a Markdown table, with ratios and verdicts."""


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(section, results):
    stored = {row.name: results.row(section.name, row.name) for row in section.rows}
    rows = [row for row in section.rows if stored[row.name]]
    medians = {name: results.medians(section.name, name) for name in stored}
    figures = list(dict.fromkeys(figure for row in rows for figure in medians[row.name]))
    newest = max((stored[row.name]["run"] for row in rows), default=None)

    heading = ["", *figures, *([f"Ratio to {section.baseline}"] if section.baseline else [])]
    lines = [[*heading, "Target"], ["---"] * (len(heading) + 1)]
    for row in rows:
        entry, own = stored[row.name], medians[row.name]
        cells = [row.name + ("" if entry["run"] == newest else " (earlier run)")]
        cells += [_spread(entry, f, own[f]) if f in own else "" for f in figures]
        if section.baseline:
            base = medians[section.baseline]
            compared = [f for f in own if base.get(f) and not f.endswith("/job")]
            cells.append(", ".join(f"{number(own[f] / base[f])}x" for f in compared))
        verdicts = "; ".join(_verdict(target, own, medians) for target in row.targets)
        lines.append([*cells, f"FAILED: {entry['error']}" if entry["error"] else verdicts])
    body = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return f"## {section.name}\n\n{section.method}\n\n{body}\n"


def _spread(entry, figure, median):
    values = [sample[figure] for sample in entry["samples"]]
    if len(values) == 1:
        return number(median)
    return f"{number(median)} ({number(min(values))} to {number(max(values))})"


def _verdict(target, own, medians):
    side = "at most" if target.at_most else "at least"
    wanted = f"{target.figure} {side} {target.bound:g}" + (f"x {target.of}" if target.of else "")
    unit = medians[target.of].get(target.figure) if target.of else 1
    if unit is None or target.figure not in own:
        return f"{wanted}: not measured"
    value, bound = own[target.figure], target.bound * unit
    met = value <= bound if target.at_most else value >= bound
    return f"{wanted}: {'met' if met else 'MISSED'}"
