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


def cells_of(row: str) -> Cells:
    return [cell.strip() for cell in row.split("|")[1:-1]]


def places(lines: list[str], header: Cells) -> list[int]:
    """The numbers of the lines in all tables with this header."""
    tops = [at for at, each in enumerate(lines) if each == line(header)]
    return [at for top in tops for at in range(top + 2, lines.index("", top))]


def text(x: float, y: float, words: str, anchor: str = "start", fill: str = "#1f2328") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{fill}"'
    return f"<text {place}>{html.escape(words.replace('`', ''))}</text>"


def picture(width: int, height: int, parts: list[str]) -> str:
    """It has its own background, so that it suits dark pages too."""
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
    head += 'font-family="sans-serif" font-size="13">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])


def chart(races: list[Cells]) -> str:
    """A bar for each ratio."""
    left, span, pitch, top = 250, 400, 24, 34
    ratios = [float(cells[3].strip("*x")) for cells in races]
    most = math.ceil(max(ratios))
    width, bottom = left + span + 190, top + pitch * len(races)
    parts = [text(left, 18, "rowmill's rate over that of the fastest peer")]
    for tick in range(1, most + 1, 1 + most // 12):
        x, colour = left + span * tick / most, "#59636e" if tick == 1 else "#d1d9e0"
        parts.append(f'<path d="M{x:.0f} {top - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x, bottom + 16, f"{tick}x", "middle", "#59636e"))
    for i, (cells, ratio) in enumerate(zip(races, ratios)):
        y, length = top + pitch * i, span * ratio / most
        parts.append(f'<rect x="{left}" y="{y}" width="{length:.0f}" height="16" fill="#2f6fb5"/>')
        parts.append(text(left - 8, y + 13, cells[0].rsplit(",", 1)[0], "end"))
        parts.append(text(left + length + 6, y + 13, f"{ratio:.1f}x {cells[2].split(' ', 1)[1]}"))
    return picture(width, bottom + 26, parts)


def speed_up_chart(header: Cells, rows: list[Cells]) -> str:
    """A line for each model, through its modelled speed-ups. Both axes are logarithmic."""
    left, right, top, bottom = 50, 470, 34, 334
    colours = ["#2f6fb5", "#d1742c", "#2e8b57", "#b5362f", "#7a5bb0", "#8a6d3b", "#1b9aaa"]
    columns = {int(name.split()[0]): at for at, name in enumerate(header) if "modelled" in name}
    most = max(columns)

    def place(cores: float, speed_up: float) -> tuple[float, float]:
        across, up = math.log(cores, most), math.log(speed_up, most)
        return left + (right - left) * across, bottom - (bottom - top) * up

    parts = [text(left, 18, "Speed-up of the whole command, modelled from one-core traces")]
    for tick in (2**power for power in range(most.bit_length())):
        x, y = place(tick, tick)
        parts.append(f'<path d="M{x:.0f} {top}V{bottom}M{left} {y:.0f}H{right}" stroke="#d1d9e0"/>')
        parts.append(text(x, bottom + 16, str(tick), "middle", "#59636e"))
        parts.append(text(left - 6, y + 4, f"{tick}x", "end", "#59636e"))
    parts.append(text((left + right) / 2, bottom + 34, "cores", "middle", "#59636e"))
    parts.append(
        f'<path d="M{left} {bottom}L{right} {top}" stroke="#59636e" stroke-dasharray="4"/>'
    )
    ranked = sorted(rows, key=lambda cells: -float(cells[columns[most]]))
    for i, (cells, colour) in enumerate(zip(ranked, colours)):
        known = {1: 1.0} | {cores: float(cells[at]) for cores, at in columns.items() if cells[at]}
        points = " ".join("{:.0f},{:.0f}".format(*place(*point)) for point in known.items())
        parts.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        parts.append(
            text(right + 10, top + 30 + 20 * i, f"{known[most]:.0f}x {cells[0]}", fill=colour)
        )
    return picture(right + 160, bottom + 44, parts)


def write_speed_ups(page: Path) -> None:
    """Draws the page's table of speed-ups."""
    lines = page.read_text().split("\n")
    header = cells_of(next(each for each in lines if each.startswith("| speed-up |")))
    rows = [cells_of(lines[at]) for at in places(lines, header)]
    (page.parent / "images/speed-up.svg").write_text(speed_up_chart(header, rows))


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
