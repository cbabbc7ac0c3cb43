"""Bar charts side by side, as one SVG."""

from html import escape

_PANEL_WIDTH, _PANEL_HEIGHT, _LABEL, _BAR, _MARGIN = 430, 160, 100, 250, 20


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def draw(panels: list[tuple[str, str, dict[str, float]]], caption: str) -> str:
    """Each panel is a title, a unit and a value by name. The first name is set off. Every scale starts at zero."""
    width, height = 2 * _PANEL_WIDTH + _MARGIN, (len(panels) + 1) // 2 * _PANEL_HEIGHT + 2 * _MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img"'
        ' font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{escape(caption)}</title>",
        f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',
    ]
    for index, (title, unit, values) in enumerate(panels):
        x, y = _MARGIN + index % 2 * _PANEL_WIDTH, _MARGIN + 12 + index // 2 * _PANEL_HEIGHT
        parts.append(f'<text x="{x}" y="{y}" font-size="15" font-weight="600">{escape(title)}</text>')
        parts.append(f'<text x="{x}" y="{y + 18}" font-size="12" fill="#59636e">{escape(unit)}</text>')
        for row, (name, value) in enumerate(values.items()):
            top, length = y + 30 + row * 24, max(_BAR * value / max(values.values()), 1)
            colour = "#afb8c1" if row else "#0969da"
            parts += [
                f'<text x="{x}" y="{top + 13}">{escape(name)}</text>',
                f'<rect x="{x + _LABEL}" y="{top}" width="{length:.1f}" height="17" rx="2" fill="{colour}"/>',
                f'<text x="{x + _LABEL + length + 6:.1f}" y="{top + 13}">{figure(value)}</text>',
            ]
    parts.append(f'<text x="{_MARGIN}" y="{height - 16}" font-size="12" fill="#59636e">{escape(caption)}</text>')
    return "\n".join([*parts, "</svg>\n"])
