"""python -m benchmarks.masking [CORPUS]"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from bastion.masking import KINDS, Engine, MaskPlan
from benchmarks import report
from benchmarks.masking import accuracy, layouts, prose, screens, secrets, speed, spellings

_PARTS = ("accuracy", "layouts", "screens", "speed")


def _show(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    click.echo(f"\n{report.markdown([heading, *rows])}")


@click.command()
@click.argument("corpus", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(_PARTS), multiple=True, help="Run these parts alone.")
def main(corpus: Path | None, only: tuple[str, ...]) -> None:
    """Measure every detector. CORPUS is a folder with positives.jsonl and negatives.txt."""
    masker, parts = Engine().masker(MaskPlan(KINDS)), only or _PARTS
    click.echo(report.machine())
    if "accuracy" in parts:
        if corpus:
            _show(("In the corpus", "Masked", "Share", "Required"), accuracy.on_corpus(masker, corpus))
        _show(("Generated", "In its printed form", "Bare, and named"), accuracy.on_generated(masker))
        _show(("Generated prose", "Names masked whole", "Other words masked", "Required"), prose.on_generated(masker))
        _show(("Spelling", "Masked"), spellings.in_other_spellings(masker))
        _show(("Beside a label", "Masked"), spellings.by_label(masker))
    if "layouts" in parts:
        _show(("Layout", "English", "Portuguese", "Spanish", "Others masked", "Required"), layouts.in_layouts(masker))
        _show(("Secrets", "Masked whole", "Required"), secrets.by_form(masker))
    if "screens" in parts:
        _show(screens.HEADING, screens.table(masker))
    if "speed" in parts:
        _show(("Text", "In chunks", "In slices", "`re`", "Speed"), speed.beside_re(masker, corpus))
        _show(("Flood", "128 KB", "512 KB", "Most held", "Slowest slice"), speed.floods(masker))


if __name__ == "__main__":
    main()
