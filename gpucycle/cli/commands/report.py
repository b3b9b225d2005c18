from pathlib import Path

from click import argument

from gpucycle.cli import options
from gpucycle.cli.terminal import command, say


@command
@argument("out", type=options.PATH)
def report(out: Path) -> None:
    """Rebuild OUT/report.html from a finished result, without the counts."""
    from gpucycle.io.write.scratch import replacing
    from gpucycle.report import write_report
    from gpucycle.results.result import read_result

    result = read_result(out)
    with replacing(out / "report.html") as scratch:
        write_report(result, scratch)
    say(f"Wrote {out / 'report.html'}")
