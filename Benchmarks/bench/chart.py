"""The throughput table as an SVG: a panel of bars for each row, each to its own scale."""

from bench.programs import TITLES
from bench.rows import EFFICIENCY, Figures, Results

_PANEL_WIDTH, _PANEL_HEIGHT, _TOP = 400, 184, 44
_LABEL_WIDTH, _LONGEST_BAR, _PITCH = 100, 240, 24
_COLOURS = {"rtproxyd": "#0b62c4", "copy": "#d0d7de"}
_PEER_COLOUR = "#7d8792"


def draw(panels: Results) -> str:
    width, height = 2 * _PANEL_WIDTH, _TOP + (len(panels) + 1) // 2 * _PANEL_HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' font-family="sans-serif" font-size="13" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        '<text x="16" y="26" font-size="15">Millions of deliveries per CPU second (scales differ)</text>',
    ]
    for index, (title, programs) in enumerate(panels.items()):
        parts.append(f'<g transform="translate({index % 2 * _PANEL_WIDTH} {_TOP + index // 2 * _PANEL_HEIGHT})">')
        parts += [f'<text x="{_LABEL_WIDTH}" y="16" font-weight="bold">{title}</text>', *_bars(programs), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _bars(programs: dict[str, Figures]) -> list[str]:
    largest = max(figures[EFFICIENCY] for figures in programs.values())
    parts = []
    for index, (program, figures) in enumerate(programs.items()):
        value, top = figures[EFFICIENCY], 26 + index * _PITCH
        length = max(1, round(value / largest * _LONGEST_BAR))
        colour = _COLOURS.get(program, _PEER_COLOUR)
        parts += [
            f'<text x="{_LABEL_WIDTH - 8}" y="{top + 14}" text-anchor="end">{TITLES[program]}</text>',
            f'<rect x="{_LABEL_WIDTH}" y="{top}" width="{length}" height="18" fill="{colour}"/>',
            f'<text x="{_LABEL_WIDTH + length + 6}" y="{top + 14}">{value:.{1 if value >= 1 else 2}f}</text>',
        ]
    return parts
