"""Turns results into Markdown tables, and keeps those of the manual and its chart up to date."""

import html
import math
from collections.abc import Sequence
from pathlib import Path

from harness import Race, Row, rate

Cells = list[str]
RACES = ["workload", "rowmill", "fastest peer", "ratio", "of the limit", "peak MiB", "quality"]
OTHER_PEERS = ["workload", "slower peers"]
ROWS = ["measure", "rowmill", "against", "result", "notes"]


def line(cells: Sequence[str]) -> str:
    return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)


def race_cells(race: Race) -> Cells:
    return [
        race.workload,
        rate(race.ours),
        f"{rate(race.peers[race.rival])} {race.rival}",
        f"**{race.ratio:.2f}x**",
        f"{race.ours / race.limit:.0%}" if race.limit else "",
        f"{race.peak >> 20:,} against {race.peer_peak >> 20:,}" if race.peak else "",
        race.note,
    ]


def other_peers(race: Race) -> Cells:
    ranked = sorted(race.peers.items(), key=lambda peer: -peer[1])
    return [race.workload, ", ".join(f"{name} {rate(value)}" for name, value in ranked[1:])]


def tables(results: Sequence[Row | Race]) -> list[tuple[Cells, list[Cells]]]:
    races = [each for each in results if isinstance(each, Race)]
    rows = [each for each in results if isinstance(each, Row)]
    return [
        (RACES, [race_cells(race) for race in races]),
        (OTHER_PEERS, [other_peers(race) for race in races if len(race.peers) > 1]),
        (ROWS, [[r.workload, r.ours, r.against, f"**{r.figure}**", r.note] for r in rows]),
    ]


def markdown(results: Sequence[Row | Race]) -> str:
    return "\n\n".join(
        "\n".join([line(header), "|---" * len(header) + "|", *map(line, body)])
        for header, body in tables(results)
        if body
    )


def cells_of(text: str) -> Cells:
    return [cell.strip() for cell in text.split("|")[1:-1]]


def places(lines: list[str], header: Cells) -> list[int]:
    """The numbers of the lines in all tables with this header."""
    tops = [at for at, text in enumerate(lines) if text == line(header)]
    return [at for top in tops for at in range(top + 2, lines.index("", top))]


def chart(races: list[Cells]) -> str:
    """A bar for each ratio. It has its own background, so that it suits dark pages too."""
    left, span, pitch, top = 250, 400, 24, 34
    ratios = [float(cells[3].strip("*x")) for cells in races]
    most = math.ceil(max(ratios))
    width, bottom = left + span + 190, top + pitch * len(races)

    def text(x: float, y: float, words: str, anchor: str = "start", fill: str = "#1f2328") -> str:
        place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{fill}"'
        return f"<text {place}>{html.escape(words.replace('`', ''))}</text>"

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 26}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(left, 18, "rowmill's rate over that of the fastest peer"),
    ]
    for tick in range(1, most + 1, 1 + most // 12):
        x, colour = left + span * tick / most, "#59636e" if tick == 1 else "#d1d9e0"
        parts.append(f'<path d="M{x:.0f} {top - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x, bottom + 16, f"{tick}x", "middle", "#59636e"))
    for i, (cells, ratio) in enumerate(zip(races, ratios)):
        y, length = top + pitch * i, span * ratio / most
        parts.append(f'<rect x="{left}" y="{y}" width="{length:.0f}" height="16" fill="#2f6fb5"/>')
        parts.append(text(left - 8, y + 13, cells[0].rsplit(",", 1)[0], "end"))
        parts.append(text(left + length + 6, y + 13, f"{ratio:.1f}x {cells[2].split(' ', 1)[1]}"))
    return "\n".join([*parts, "</svg>\n"])


def write(results: Sequence[Row | Race], page: Path) -> None:
    """Rewrites the page's rows that were measured. To add one, add a line with its name."""
    lines = page.read_text().split("\n")
    for header, body in tables(results):
        measured = {cells[0]: line(cells) for cells in body}
        for at in places(lines, header):
            lines[at] = measured.get(cells_of(lines[at])[0], lines[at])
    page.write_text("\n".join(lines))
    races = [cells_of(lines[at]) for at in places(lines, RACES)]
    if races := [cells for cells in races if len(cells) == len(RACES)]:
        (page.parent / "images/performance.svg").write_text(chart(races))
