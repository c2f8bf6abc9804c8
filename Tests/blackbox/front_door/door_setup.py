"""The configuration that these tests share."""

import contextlib
import ssl
from pathlib import Path

import trustme
from harness import server_table
from harness.ports import free_port
from web_apps import OTHER_TOKEN, TOKEN, Door

RULE = {"token": "dashboard", "grant": ["subscribe", "send"]}


def write_certificate(folder: Path, authority: trustme.CA, *names: str) -> ssl.SSLContext:
    """Returns what a client needs to trust it."""
    certificate = authority.issue_cert("localhost", *names)
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    context = ssl.create_default_context()
    authority.configure_trust(context)
    return context


def plan_door(
    folder: Path, cleanup: contextlib.ExitStack, address: str, tls: bool, top: str, http: str, **options: object
) -> tuple[Door, str]:
    """A door that is yet to be opened, and the configuration for it, with the Lightstreamer server "prices"."""
    door = Door(free_port(), cleanup)
    if tls:
        door.tls = write_certificate(folder, trustme.CA(), "feeds.example.com")
        http += f'\ncertFile = "{folder}/cert.pem"\nkeyFile = "{folder}/key.pem"'
    defaults = {"protocol": "lightstreamer", "address": address, "allow": [RULE], "stalledTimeout": 30}
    return door, (
        f'{top}\n[http]\nlisten = "127.0.0.1:{door.port}"\n{http}\n'
        f'[tokens.dashboard]\ntoken = "{TOKEN}"\n[tokens.stranger]\ntoken = "{OTHER_TOKEN}"\n'
        + server_table("prices", **defaults | options)
    )
