"""`rtctl token` needs no daemon, and PyJWT accepts its tickets."""

import json
import re
import stat
import time

import jwt
import pytest
from harness import run

TOKEN = "0123456789abcdef ~ 0123456789abcdef"


@pytest.fixture
def token(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda *arguments, **options: run("rtctl", "--socket", folder / "absent", "token", *arguments, **options)


def claims_of(result, key=TOKEN):
    assert (result.returncode, result.stderr) == (0, "")
    options = {"require": ["sub", "exp"], "verify_exp": False}
    return jwt.decode(result.stdout.removesuffix("\n"), key, algorithms=["HS256"], options=options)


def advised_file(result):
    return json.loads(re.search("tokenFile = (.*)", result.stderr)[1])


def test_a_new_token_is_printed_alone_and_is_never_the_same(token):
    first, second = token("new"), token("NEW", "-")
    assert re.fullmatch(r"rtp_[\w-]{43}\n", first.stdout) and re.fullmatch(r"rtp_[\w-]{43}\n", second.stdout)
    assert first.stdout != second.stdout
    assert "[tokens." in first.stderr and first.stdout.strip() not in first.stderr
    assert json.loads(token("new", "--json").stdout)["token"].startswith("rtp_")


def test_a_new_file_is_private_and_signs_tickets(token, folder):
    path = folder / 'my "own" token'
    made = token("new", path.name)
    secret = path.read_text().strip()
    assert (made.returncode, made.stdout, stat.S_IMODE(path.stat().st_mode)) == (0, "", 0o600)
    assert advised_file(made) == str(path.resolve()) and secret not in made.stderr
    assert claims_of(token("ticket", "wall é", "--token-file", path), secret)["sub"] == "wall é"


def test_a_file_among_the_credentials_is_configured_by_its_name(token, folder):
    (folder / "credentials").mkdir()
    assert advised_file(token("new", "credentials/wall")) == "wall"


def test_nothing_is_overwritten_or_written_through_a_link(token, folder):
    (folder / "old").write_text("precious")
    (folder / "link").symlink_to("target")
    for name in ("old", "link"):
        result = token("new", name)
        assert (result.returncode, result.stdout) == (1, "") and "it exists" in result.stderr
    assert ((folder / "old").read_text(), (folder / "target").exists()) == ("precious", False)


@pytest.mark.parametrize(("options", "seconds"), [([], 60), (["--ttl", "2m"], 120), (["--ttl", "15m"], 900)])
def test_a_ticket_lasts_as_long_as_asked_and_never_past_the_limit(token, options, seconds):
    before = time.time()
    claims = claims_of(token("ticket", "wall", "--token-file", "-", *options, stdin=TOKEN))
    assert claims.keys() == {"sub", "exp"} and isinstance(claims["exp"], int)
    assert before + seconds - 1 <= claims["exp"] <= time.time() + min(seconds + 1, 900)


@pytest.mark.parametrize("saved", ["{}\n", "\ufeff{}\r\n", "\n \t{}\u00a0\n\n"])
def test_the_token_is_read_as_people_save_it(token, folder, saved):
    (folder / "file").write_bytes(saved.format(TOKEN).encode())
    for source in ("file", "-"):
        assert claims_of(token("ticket", "wall", "--token-file", source, stdin=saved.format(TOKEN)))["sub"] == "wall"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "is empty"),
        (b"a\nb\n", "several lines"),
        ("a".encode("utf-16"), "not UTF-8"),
        (b"a" * 70_000, "larger"),
    ],
    ids=["empty", "lines", "utf-16", "large"],
)
def test_a_bad_file_names_its_cause(token, folder, content, cause):
    (folder / "file").write_bytes(content)
    result = token("ticket", "wall", "--token-file", "file")
    assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "hint"),
    [
        ("", 2, "too few"),
        ("s3cret", 2, "rtctl token new"),
        ("new --ttl 5", 2, "is for 'rtctl token ticket"),
        ("ticket", 2, "too few"),
        ("ticket wall", 2, "--token-file"),
        ("ticket wall s3cret", 2, "too many"),
        ("ticket wall --token-file - --ttl 901", 2, "15m at most"),
        ("ticket wall --token-file - --ttl 0", 2, "above zero"),
        ("ticket wall --token-file s3cret", 1, "names no file"),
        ("ticket wall --token s3cret", 1, "names no file"),
        ("ticket wall --token-file .", 1, "Is a directory"),
    ],
)
def test_a_mistake_gets_a_hint_that_repeats_no_secret(token, arguments, status, hint):
    result = token(*arguments.split())
    assert (result.returncode, result.stdout) == (status, "")
    assert hint in result.stderr and "s3cret" not in result.stderr


def test_the_examples_in_help_work(token):
    examples = re.findall(r"^  rtctl token (.*)", token("--help").stdout, re.MULTILINE)
    assert [token(*example.split()).returncode for example in examples] == [0, 0]
