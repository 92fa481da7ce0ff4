"""A workspace's folder: its keys and settings, and the places of all that can be rebuilt."""

import os
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from batonlog import credentials as places
from batonlog.credentials import Credentials, PathLike
from batonlog.errors import BatonlogError
from batonlog_events.keys import KeyKind, Signer
from batonlog_events.state import ADMIN
from batonlog_events.subjects import Subjects
from batonlog_service.broker import accounts

# With this exit status a process says that starting it again won't help.
EXIT_FATAL = 78


class Fatal(BatonlogError):
    """The service can't go on until an operator acts. The message says how."""


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    """`settings.toml`, which need not exist."""

    # Of a NATS cluster. With none, `serve` runs a broker of its own.
    urls: list[str] = msgspec.field(default_factory=list)
    replicas: Literal[1, 3, 5] = 1
    # Messages that one agent may have waiting in the intake.
    intake_quota: Annotated[int, Meta(ge=16, le=10**9)] = 4096
    dedup_window_seconds: Annotated[float, Meta(ge=0.1, le=86400)] = 120.0
    # The rest between two readings of the whole ledger, in search of damage.
    scrub_seconds: Annotated[float, Meta(ge=0.1, le=366 * 86400)] = 600.0
    # An auditor's query is stopped after this long. All queries together get this much memory.
    query_seconds: Annotated[float, Meta(gt=0)] = 25.0
    query_memory_mib: Annotated[int, Meta(ge=128)] = 1024

    def __post_init__(self) -> None:
        if self.replicas > 1 and not self.urls:
            raise ValueError("`replicas` above 1 needs the `urls` of a cluster")


class Seeds(msgspec.Struct):
    """`keys/workspace.json`. The operator and the system account belong to the broker."""

    workspace: str
    operator: str
    system_account: str
    service_account: str
    agents_account: str
    # Signs the ledger, and logs the service's processes in.
    service: str

    def __post_init__(self) -> None:
        for name in self.__struct_fields__[1:]:
            try:
                Signer.from_seed_text(getattr(self, name))
            except ValueError:
                raise ValueError(
                    f"the key `{name}` is damaged; put it back from a backup"
                ) from None


def new_signer(kind: KeyKind = "U") -> Signer:
    return Signer(os.urandom(32), kind)


def write_private(path: Path, content: bytes) -> None:
    """With mode 0600, whole or not at all, and on disk before it returns."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        try:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            move(Path(file.name), path)
        finally:
            Path(file.name).unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    source.replace(target)
    folder = os.open(target.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


class Workspace:
    def __init__(self, folder: PathLike | None = None, url: str | None = None) -> None:
        """With `url`, this process reaches the broker there, whatever the settings say."""
        self.folder, self.url = places.data_folder(folder), url
        self.keys_folder = self.folder / "keys"
        self.seeds_path = self.keys_folder / "workspace.json"
        self.settings_path = self.folder / "settings.toml"
        self.url_path = places.url_path(self.folder)
        self.broker_folder = self.folder / "broker"
        # Both can be deleted: they are rebuilt from the ledger.
        self.state_folder = self.folder / "state"
        self.projections_folder = self.folder / "projections"
        self.running_path = self.folder / "running.json"

    def create(self, sharing_broker_with: "Workspace | None" = None) -> None:
        """Does nothing where there is a workspace already."""
        if self.seeds_path.exists():
            return
        if self.broker_folder.exists():
            raise Fatal(f"{self.seeds_path} is missing; put the keys folder back from a backup")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        host = sharing_broker_with and sharing_broker_with.seeds
        self.seeds = Seeds(
            workspace=os.urandom(6).hex(),
            operator=host.operator if host else new_signer("O").seed_text,
            system_account=host.system_account if host else new_signer("A").seed_text,
            service_account=new_signer("A").seed_text,
            agents_account=new_signer("A").seed_text,
            service=new_signer().seed_text,
        )
        write_private(self.creds_path(ADMIN), self.issue(ADMIN, new_signer()).as_text().encode())
        write_private(self.seeds_path, msgspec.json.format(msgspec.json.encode(self.seeds)))

    @cached_property
    def seeds(self) -> Seeds:
        try:
            return msgspec.json.decode(self.seeds_path.read_bytes(), type=Seeds)
        except FileNotFoundError:
            raise Fatal(f"{self.folder} is not a workspace; `batonlog serve` makes one") from None
        except (OSError, ValueError) as error:
            raise Fatal(f"can't read {self.seeds_path}: {error}") from None

    @cached_property
    def settings(self) -> Settings:
        if not self.settings_path.exists():
            return Settings()
        try:
            return msgspec.toml.decode(self.settings_path.read_text("utf-8-sig"), type=Settings)
        except UnicodeError:
            raise Fatal(f"{self.settings_path} is not UTF-8 text; save it as UTF-8") from None
        except (OSError, ValueError) as error:
            raise Fatal(f"can't read {self.settings_path}: {error}") from None

    @property
    def id(self) -> str:
        return self.seeds.workspace

    @cached_property
    def subjects(self) -> Subjects:
        return Subjects(self.id)

    @cached_property
    def signer(self) -> Signer:
        return Signer.from_seed_text(self.seeds.service)

    @cached_property
    def authority(self) -> accounts.Authority:
        seeds = self.seeds
        return accounts.Authority(
            seeds.workspace,
            Signer.from_seed_text(seeds.operator, "O"),
            Signer.from_seed_text(seeds.system_account, "A"),
            Signer.from_seed_text(seeds.service_account, "A"),
            Signer.from_seed_text(seeds.agents_account, "A"),
        )

    def creds_path(self, name: str) -> Path:
        return places.creds_path(self.folder, name)

    def issue(self, name: str, signer: Signer) -> Credentials:
        return Credentials(name, self.id, self.authority.agent_jwt(name, signer.public), signer)

    def login(self, system: bool = False) -> "ServiceLogin":
        """How the service's own processes connect: beside the streams, or as the operator."""
        jwt = self.authority.service_jwt(self.signer.public, system)
        return ServiceLogin(self, Credentials("service", self.id, jwt, self.signer))


class ServiceLogin:
    def __init__(self, workspace: Workspace, credentials: Credentials) -> None:
        url = workspace.url or " ".join(workspace.settings.urls)
        self._address = places.Address(ADMIN, url, data=workspace.folder)
        self._credentials = credentials

    def urls(self) -> list[str]:
        return self._address.urls()

    def ca(self) -> PathLike | None:
        return self._address.ca()

    def credentials(self) -> Credentials:
        return self._credentials
