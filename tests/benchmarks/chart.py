"""The drain rates as a bar chart in SVG."""

from html import escape

WIDTH, LEFT, LONGEST_BAR, TOP, STEP = 720, 190, 450, 44, 26
OURS, THEIRS = "#2f7de1", "#99a1ab"


def bar_chart(rates):
    """It brings its own background, as a page's theme can differ from the system's."""
    height = TOP + STEP * len(rates) + 12
    title = "No-op jobs of 30 handlers drained a second (more is better)"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        f' viewBox="0 0 {WIDTH} {height}" role="img" font-family="sans-serif" font-size="13">',
        f"<title>{title}</title>",
        "<style>.page{fill:#fff}text{fill:#1f2328}"
        "@media(prefers-color-scheme:dark){.page{fill:#0d1117}text{fill:#e6edf3}}</style>",
        f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
        f'<text x="{LEFT}" y="26" font-weight="bold">{title}</text>',
    ]
    for index, name in enumerate(sorted(rates, key=rates.get, reverse=True)):
        y, length = TOP + STEP * index, LONGEST_BAR * rates[name] / max(rates.values())
        colour = OURS if name.startswith("queued") else THEIRS
        lines += [
            f'<text x="{LEFT - 8}" y="{y + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="18" fill="{colour}"/>',
            f'<text x="{LEFT + length + 6:.1f}" y="{y + 14}">{rates[name]:,.0f}</text>',
        ]
    return "\n".join([*lines, "</svg>", ""])
