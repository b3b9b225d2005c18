from pathlib import Path
from typing import Any

from click import option

from gpucycle.cli import options
from gpucycle.cli.options import setting
from gpucycle.cli.terminal import command, say, show_table


@command
@options.inputs
@options.out
@options.groupby(help="Fit each group of cells on its own.")
@option("--genes", metavar="FILE|GENE[,GENE]", help="The genes to fit. By default, all.")
@options.earlier
@option("--all-cells", is_flag=True, help="Fit resting cells too.")
@setting("--span", default=0.3, help="Lower it to follow sharper peaks.")
@setting("--n-points", default=200, help="Points on each curve.")
@options.reading
@options.batch
@options.calibrating
@options.preset()
@options.reference
@options.machine
def dynamics(inputs: tuple[str, ...], out: Path, **arguments: Any) -> None:
    """Fit every gene along the cycle: its curve, R², peak angle, amplitude and p-value."""
    import numpy as np

    from gpucycle.results.folder import check_out
    from gpucycle.tl import gene_dynamics

    check_out(out, "dynamics", ("genes.csv", "curves.parquet", "run.json"))
    fitted = gene_dynamics(list(inputs), **arguments)
    fitted.write(out)
    best = np.argsort(-fitted.table["r2"])[:10]
    shown = {name: [column[row] for row in best] for name, column in fitted.table.items()}
    show_table(shown | {name: [f"{p:.2g}" for p in shown[name]] for name in ("p_value", "p_adjusted")})
    say(f"These fit best. Wrote {out / 'genes.csv'} and {out / 'curves.parquet'}")
