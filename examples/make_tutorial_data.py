"""Writes the invented files that docs/tutorials use, in the current folder."""

import math
import random
from pathlib import Path

DEVICES = ["phone", "tablet", "desktop"]


def write_clicks(name: str, rows: int) -> None:
    """Each ad does better on one device, and older users click more."""
    lines = ["user,ad,device,age,clicked"]
    for _ in range(rows):
        user, ad, device = random.randrange(5000), random.randrange(200), random.randrange(3)
        age = 18 + user % 50
        logit = -2.5 + 1.5 * (ad % 3 == device) + (ad % 7 - 3) / 4 + (age - 40) / 30
        clicked = random.random() < 1 / (1 + math.exp(-logit))
        lines.append(f"u{user},ad{ad},{DEVICES[device]},{age},{int(clicked)}")
    Path(name).write_text("\n".join(lines) + "\n")


def write_plays(name: str, days: range) -> None:
    """Each user mostly plays one of 20 genres, which have 25 songs each."""
    lines = ["user,item,day"]
    for day in days:
        for user in range(2000):
            genre = user % 20 if random.random() < 0.8 else random.randrange(20)
            lines.append(f"u{user},song{genre * 25 + random.randrange(25)},{day}")
    Path(name).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    random.seed(0)
    write_clicks("monday.csv", 30_000)
    write_clicks("tuesday.csv", 30_000)
    write_clicks("recent.csv", 10_000)
    write_plays("plays.csv", range(11))
    write_plays("next-day.csv", range(11, 12))
