"""python -m benchmarks.masking [CORPUS]"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from bastion.masking import KINDS, Engine, MaskPlan
from benchmarks import report
from benchmarks.masking import accuracy, speed


def _show(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    click.echo(f"\n{report.markdown([heading, *rows])}")


@click.command()
@click.argument("corpus", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(corpus: Path | None) -> None:
    """Measure every detector. CORPUS is a folder with positives.jsonl and negatives.txt."""
    masker = Engine().masker(MaskPlan(KINDS))
    click.echo(report.machine())
    if corpus:
        _show(("In the corpus", "Masked", "Share", "Required"), accuracy.on_corpus(masker, corpus))
    _show(("Generated", "In its printed form", "Bare, and named"), accuracy.on_generated(masker))
    _show(("Text", "Bastion", "`re`", "Speed"), speed.beside_re(masker, corpus))
    _show(("Flood", "1 MB", "4 MB", "Most held"), speed.floods(masker))


if __name__ == "__main__":
    main()
