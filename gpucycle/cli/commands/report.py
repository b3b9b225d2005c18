from pathlib import Path

from click import argument

from gpucycle.cli.terminal import command, say
from gpucycle.io.write.places import Url, place


@command
@argument("out", type=place)
def report(out: Path | Url) -> None:
    """Rebuild OUT/report.html from a finished result, without the counts."""
    from gpucycle.report import write_report
    from gpucycle.results.folder import replacing_report
    from gpucycle.results.reading import read_result

    result = read_result(out)
    with replacing_report(out) as scratch:
        write_report(result, scratch)
    say(f"Wrote {out / 'report.html'}")
