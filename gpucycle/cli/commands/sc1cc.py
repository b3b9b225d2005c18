from pathlib import Path
from typing import Any

from click import option

from gpucycle.cli import options
from gpucycle.cli.options import setting
from gpucycle.cli.terminal import command, say, show_table


@command
@options.inputs
@options.out
@options.reading
@setting("--genes", metavar="go|cyclebase|FILE", default="go", help="The cell-cycle genes.")
@setting("--min-genes", default=500, help="Cells with fewer detected genes get nulls.")
@setting("--min-cells", default=10, help="Genes detected in fewer cells are left out.")
@setting("--min-correlation", default=0.25, help="Keep genes that correlate with another above this.")
@option("--n-pcs", type=int, help="Principal components. By default, from their variances.")
@setting("--linkage", metavar="average|ward", default="average", help="How clusters are joined.")
@setting("--max-clusters", default=7, help="The most clusters.")
@setting("--min-cluster-size", default=25, help="The fewest cells in a cluster.")
@option("--gap-statistic", is_flag=True, help="Choose the number of clusters by it.")
@setting("--gss-threshold", default=0.05, help="The GSS above which a cluster is dividing.")
@setting("--marker-check/--no-marker-check", default=True, help="Let clear markers of cycling overrule GSS.")
@setting("--second-stage/--no-second-stage", default=True, help="Cluster and order the dividing cells again.")
@option("--second-genes", metavar="go|cyclebase|FILE", help="Other genes for the second stage.")
@setting("--n-landmarks", default=2000, help="Past this many cells, the rest are placed along these.")
@setting("--seed", "random_state", default=0, help="The seed.")
@options.machine
def sc1cc(out: Path, **arguments: Any) -> None:
    """Cluster and order cells by their cell-cycle genes, and find the dividing clusters (SC1CC)."""
    from gpucycle.results.folder import check_out
    from gpucycle.tools.sc1cc import run_sc1cc
    from gpucycle.tools.sc1cc.result import FILES

    check_out(out, "sc1cc", FILES)
    result = run_sc1cc(**arguments)
    result.write(out)
    shown = ("cluster", "n_cells", "dividing", "phase", "gss", "gss_random", "cycling_fraction")
    show_table({name: result.clusters[name] for name in shown})
    say(f"{result.run['dividing_fraction']:.1%} of the scored cells are in dividing clusters. Wrote {out}")
