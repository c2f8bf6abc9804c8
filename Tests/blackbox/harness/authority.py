"""A throw-away certificate authority, with its files in a folder."""

import ssl
from pathlib import Path

import trustme


class Authority:
    def __init__(self, folder: Path, name: str = "authority") -> None:
        self.file = folder / f"{name}.pem"
        self._signer = trustme.CA()
        self._signer.cert_pem.write_to_path(self.file)

    def issue(self, address: str, folder: Path, name: str) -> tuple[Path, Path]:
        """Writes a certificate that suits a server and a client, and its key."""
        issued = self._signer.issue_cert(address)
        certificate, key = folder / f"{name}-cert.pem", folder / f"{name}-key.pem"
        issued.cert_chain_pems[0].write_to_path(certificate)
        issued.private_key_pem.write_to_path(key)
        key.chmod(0o600)
        return certificate, key

    def client_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.file)
        self._signer.issue_cert("client.test").configure_cert(context)
        return context
