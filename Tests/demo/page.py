"""The demo's status page: its configuration, its token, and an address that opens some boards."""

import secrets

from harness.ports import free_port

READ_ALL = [{"token": "demo", "grant": ["subscribe"]}]
BOARDS = [
    "server=prices&mode=MERGE&items=item1,item2,item3,item4,item5&fields=stock_name,bid,ask,pct_change",
    "server=chat&channel=chat&presence=true",
]


class StatusPage:
    def __init__(self) -> None:
        port = free_port()
        self.token = secrets.token_hex(16)
        self.configuration = f'[http]\nlisten = "127.0.0.1:{port}"\n[tokens.demo]\ntoken = "{self.token}"\n'
        self.address_with_boards = f"http://127.0.0.1:{port}/#{';'.join(BOARDS)}"
