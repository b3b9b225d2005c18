"""Nothing that is printed or stored holds the credentials of a URL."""

import json
import logging
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gpucycle.cli import app
from gpucycle.credentials import redact, safe_labels
from gpucycle.errors import GpucycleError, GpucycleWarning, recording_warnings, warn
from gpucycle.results.manifest import read_run
from tests.io.test_remote import http, quick_retries  # noqa: F401 (fixtures)


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("https://ann:SECRET@host/a.h5ad", "https://host/a.h5ad"),
        ("https://SECRET@host/a.h5ad", "https://host/a.h5ad"),
        ("https://ann@lab.org:SE@CR?ET@host:80/a", "https://host:80/a"),
        ("s3://KEY:SEC/RET@bucket/a: bad bucket 'KEY:SEC'", "s3://bucket/a: bad bucket ''"),
        ("https://u:p@host/a?who=me@lab.org&sig=SECRET", "https://host/a"),
        ("https://host:80/a?who=me@lab.org&sig=SECRET", "https://host:80/a"),
        ("See https://host/my file.h5ad?sig=SEC/RET'X. Retry.", "See https://host/my file.h5ad. Retry."),
        ("403, url='http://host/a?sig=SECRET'", "403, url='http://host/a'"),
        ("zip://a::https://u:SECRET@host/a.zip?SECRET", "zip://a::https://host/a.zip"),
        ("/home/https:/ann:SECRET@host/a.csv?sig=SECRET", "/home/https:/host/a.csv"),
        ("tls://ann:SECRET@host: no port 'SECRET@host'", "tls://host: no port 'host'"),
        ("at ann:SECRET@host:8786", "at host:8786"),
    ],
)
def test_credentials_go(text, clean):
    assert redact(text) == clean


@pytest.mark.parametrize(
    "text",
    [
        "hf://datasets/lab/atlas@main/a.h5ad",
        "http://[::1]:8000/a@b.h5ad",
        "http://host:8000/a@b.h5ad",
        "file:///data/a@b.h5ad",
        "C:/data/a@b?.h5ad",
        "s3://bucket/a lacks 'x'. Did you mean 'y'? Ask me@lab.org.",
        'type.str.contains("T?cell") and dose == "1:10@day3"',
    ],
)
def test_other_text_stays(text):
    assert redact(text) == text


@given(*[st.text("aZ9-._~!$&'()*+,;=:%", max_size=8)] * 3)
def test_any_password_and_query_go(user, password, query):
    clean = redact(f"Reading https://{user}:x{password}@host/a?{query}SECRET failed.")
    assert clean == "Reading https://host/a failed."


def test_nested_values_errors_warnings_and_logs(caplog):
    url = "https://ann:SECRET@host/a?SECRET"
    assert redact({url: [(url, 1, None)], "path": Path(url)}) == {
        "https://host/a": [("https://host/a", 1, None)],
        "path": str(Path("https://host/a")),
    }
    with recording_warnings() as recorded, pytest.warns(GpucycleWarning) as shown:
        warn(url)
    logging.getLogger("gpucycle").warning("100%% of %s", url)
    assert [repr(GpucycleError(url)), *recorded, str(shown[0].message), *caplog.messages] == [
        "GpucycleError('https://host/a')",
        "https://host/a",
        "https://host/a",
        "100% of https://host/a",
    ]


def test_labels_cut_from_secrets_are_replaced_and_stay_apart():
    urls = [f"https://host/a.h5ad?sig={sig}" for sig in ("ONE", "T/WO", "3", "4")]
    assert safe_labels(["a.h5ad?sig=ONE", "WO", "mine", "a", "adata"], [*urls, None]) == {
        "a.h5ad?sig=ONE": "https://host/a.h5ad",
        "WO": "https://host/a.h5ad (2)",
    }


def test_the_run_of_an_older_result_is_read_without_them():
    inputs = [
        {"source": f"a.h5ad?s={n}SECRET", "location": f"https://host/a.h5ad?s={n}SECRET"} for n in (1, 2)
    ]
    old = {"inputs": inputs, "warnings": ["It is missing from 'a.h5ad?s=2SECRET', whose cells get no value."]}
    run, renamed = read_run(json.dumps(old).encode())
    assert "SECRET" not in str(run)
    assert [one["source"] for one in run["inputs"]] == list(renamed.values())
    assert list(renamed.values()) == ["https://host/a.h5ad", "https://host/a.h5ad (2)"]


def test_a_run_on_signed_urls_shows_and_saves_none(http, cli, simulated, tmp_path):  # noqa: F811
    http.signature = "Expires=1&Signature=SEC/RET"
    for name in "ab":
        simulated[::10].copy().write_h5ad(tmp_path / f"{name}.h5ad")
    a, b, absent = (
        f"{http.url.replace('//', '//ann:SECRET@')}/{name}.h5ad?{http.signature}" for name in "abc"
    )
    done, failed = (
        cli("annotate", a, other, "-o", tmp_path / "out", "--groupby", "source") for other in (b, absent)
    )
    assert (done.returncode, failed.returncode) == (0, 1)
    texts = {file.name: file.read_bytes().decode("latin-1") for file in (tmp_path / "out").iterdir()}
    texts |= {"done": done.stdout + done.stderr, "failed": failed.stderr}
    assert f"{http.url}/a.h5ad" in texts["run.json"]
    leaks = [name for name, text in texts.items() if re.search("SEC/?RET|Signature", text)]
    assert leaks == []


def test_a_mistake_in_the_command_line_is_quoted_without_them():
    done = CliRunner().invoke(app, ["convert", "a", "b", "https://ann:SECRET@host/a?SECRET"])
    assert done.exit_code == 2
    assert "https://host/a" in done.output
    assert "SECRET" not in done.output
