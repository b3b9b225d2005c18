from pathlib import Path
from typing import Any

from click import option

import gpucycle
from gpucycle.cli import options
from gpucycle.cli.options import setting
from gpucycle.cli.terminal import command, say, show_table
from gpucycle.errors import recording_warnings


@command
@options.inputs
@options.out
@option("--condition", metavar="KEY", required=True, help="The column of obs to compare by.")
@option("--replicate", metavar="KEY", required=True, help="The column of donors or samples.")
@option("--baseline", metavar="LABEL", help="The condition to compare with. By default, the first.")
@options.groupby(help="Test each group of cells on its own.")
@setting("--paired/--unpaired", default=True, help="Whether a replicate in two conditions is one individual.")
@options.earlier
@option("--all-cells", is_flag=True, help="Compare resting cells' θ too.")
@options.reading
@options.batch
@options.preset()
@options.reference
@options.machine
def compare(inputs: tuple[str, ...], out: Path, **arguments: Any) -> None:
    """Test whether conditions differ in proliferative index or in the spread of θ, over replicates.

    INPUT is an atlas, or a folder that `annotate` wrote.
    """
    from gpucycle.results.csv import write_csv
    from gpucycle.results.folder import check_out, write_run, writing
    from gpucycle.tools.compare import compare_inputs

    check_out(out, "compare", ("comparison.csv", "run.json"))
    with recording_warnings() as warnings:
        table = compare_inputs(inputs[0] if len(inputs) == 1 else list(inputs), **arguments)
    with writing(out, "compare") as folder:
        write_csv(folder / "comparison.csv", table)
        run = {"parameters": {"inputs": inputs, **arguments}, "warnings": warnings}
        write_run(folder, {"versions": {"gpucycle": gpucycle.__version__}, **run}, "compare")
    brief = {name: table[name] for name in table if not name.startswith(("n_", "mean_", "ci_", "p_"))}
    p_values = {
        name: [f"{p:.2g}" if p == p else "" for p in table[name]] for name in ("p_value", "p_adjusted")
    }
    show_table(brief | p_values)
    say(f"Wrote {out / 'comparison.csv'}")
