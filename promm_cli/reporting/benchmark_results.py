"""A benchmark's results as a table, Markdown and CSV."""

import csv
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

from promm_cli.utils.files import replace_atomically, write_atomically


@dataclass(frozen=True)
class Cell:
    task: str
    variant: str
    scores: list[float]
    """One for each seed."""
    published: float | None

    def __str__(self) -> str:
        deviation = f" ± {100 * stdev(self.scores):.1f}" if len(self.scores) > 1 else ""
        published = "" if self.published is None else f" ({100 * self.published:.1f})"
        return f"{100 * fmean(self.scores):.1f}{deviation}{published}"


@dataclass(frozen=True)
class Results:
    caption: str
    cells: list[Cell]

    def table(self) -> list[list[str]]:
        """The header, then a row for each variant."""
        tasks = dict.fromkeys(cell.task for cell in self.cells)
        rows = [["", *(task.replace(">", "→") for task in tasks), "mean"]]
        for variant in dict.fromkeys(cell.variant for cell in self.cells):
            variant_cells = [cell for cell in self.cells if cell.variant == variant]
            published = [cell.published for cell in variant_cells if cell.published is not None]
            by_seed = [fmean(scores) for scores in zip(*(cell.scores for cell in variant_cells), strict=True)]
            mean = Cell("", variant, by_seed, fmean(published) if len(published) == len(variant_cells) else None)
            rows.append([variant, *map(str, [*variant_cells, mean])])
        return rows

    def write(self, directory: Path) -> None:
        header, *rows = self.table()
        lines = [f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows)]
        write_atomically(directory / "results.md", f"{self.caption}\n\n{''.join(lines)}")
        with (
            replace_atomically(directory / "results.csv") as draft,
            draft.open("w", encoding="utf-8", newline="") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(["task", "variant", "seeds", "mean", "spread", "published"])
            for cell in self.cells:
                deviation = stdev(cell.scores) if len(cell.scores) > 1 else None
                figures = (None if x is None else round(x, 4) for x in (fmean(cell.scores), deviation, cell.published))
                writer.writerow([cell.task, cell.variant, len(cell.scores), *figures])
