from pathlib import Path
from typing import Any

from click import option

from gpucycle.cli import options
from gpucycle.cli.options import setting
from gpucycle.cli.terminal import command, say


@command
@options.inputs
@option("-o", "--out", metavar="FILE.json", type=options.PATH, required=True, help="The reference to write.")
@option("--genes", metavar="FILE", help="Genes to choose among, with phases if known. By default, GO's.")
@setting("--n-genes", default=500, help="How many of the most variable genes to keep.")
@option("--all-cells", is_flag=True, help="Learn from resting cells too.")
@option(
    "--rotate/--no-rotate",
    default=None,
    help="Turn the axes to the markers, or set only their signs, as under --preset tricycle.",
)
@setting("--max-cells", default=50_000, help="Of more cells, a random sample is used.")
@options.reading
@options.batch
@options.preset(default="default")
@options.machine
def learn(inputs: tuple[str, ...], out: Path, **arguments: Any) -> None:
    """Learn a reference from your own dividing cells, of any species, for --reference."""
    from gpucycle.references.files import check_reference_path
    from gpucycle.tl import learn_reference

    check_reference_path(out)
    reference = learn_reference(list(inputs), name=out.name, **arguments)
    reference.save(out)
    if (agreement := reference.record["agreement"]) is not None:
        say(f"Its angle agrees with the markers' at {agreement:.2f}.")
    say(f"Wrote {out}. Use it with: gpucycle annotate INPUT -o OUT --reference {out}")
