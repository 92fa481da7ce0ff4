"""Where an agent finds its broker and its key."""

import os
import re
from base64 import urlsafe_b64decode
from dataclasses import dataclass
from pathlib import Path

import msgspec

from batonlog.errors import Unreachable
from batonlog_events.keys import Signer
from batonlog_events.limits import NAME_PATTERN

PathLike = str | os.PathLike[str]
WORKSPACE_TAG = "workspace:"

_JWT = re.compile(r"eyJ[\w-]+\.([\w-]+)\.[\w-]+")
_SEED = re.compile(r"\bSU[A-Z2-7]{56}\b")


@dataclass(frozen=True)
class Credentials:
    name: str
    workspace: str
    jwt: str
    signer: Signer

    @classmethod
    def read(cls, path: Path) -> "Credentials":
        try:
            text = path.read_text("utf-8")
            jwt, seed = _JWT.search(text), _SEED.search(text)
            if not (jwt and seed):
                raise ValueError(
                    f"it holds no {'seed' if jwt else 'user JWT'} on a line of its own"
                )
            claims = msgspec.json.decode(urlsafe_b64decode(jwt[1] + "=="))
            workspace = claims["nats"]["tags"][0].removeprefix(WORKSPACE_TAG)
            return cls(claims["name"], workspace, jwt[0], Signer.from_seed_text(seed[0]))
        except (OSError, ValueError, LookupError) as error:
            raise Unreachable(f"can't use {path} as batonlog credentials: {error}") from None

    def as_text(self) -> str:
        """NATS's own `.creds` format, which every NATS client reads."""
        return (
            f"-----BEGIN NATS USER JWT-----\n{self.jwt}\n------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{self.signer.seed_text}\n"
            "------END USER NKEY SEED------\n"
        )


def data_folder(given: PathLike | None = None) -> Path:
    return Path(given or os.environ.get("BATONLOG_DATA") or ".batonlog").expanduser().absolute()


def creds_path(folder: Path, name: str) -> Path:
    return folder / "agents" / f"{name}.creds"


def url_path(folder: Path) -> Path:
    """Holds the broker's URLs while there is one to reach."""
    return folder / "url"


def ca_path(folder: Path) -> Path:
    return folder / "ca.pem"


class Address:
    """Both are read at each connection, so a new port or a rotated key needs no restart."""

    def __init__(
        self,
        name: str | None = None,
        url: str | None = None,
        creds: PathLike | None = None,
        data: PathLike | None = None,
        ca: PathLike | None = None,
    ) -> None:
        self.name, self.folder = name, data_folder(data)
        if data is None:
            url = url or os.environ.get("BATONLOG_URL")
            creds = creds or os.environ.get("BATONLOG_CREDS")
        if not (name or creds):
            raise ValueError("give the agent's name, or its `creds` file")
        self._url = url
        self._creds = Path(creds).expanduser().absolute() if creds else None
        self._ca = ca or os.environ.get("BATONLOG_CA")

    def urls(self) -> list[str]:
        try:
            return (self._url or url_path(self.folder).read_text()).replace(",", " ").split()
        except FileNotFoundError:
            raise Unreachable(
                f"no service is running for {self.folder}; start one with `batonlog serve`"
            ) from None

    def ca(self) -> PathLike | None:
        return self._ca or (local if (local := ca_path(self.folder)).exists() else None)

    def credentials(self) -> Credentials:
        if self._creds is not None:
            found = Credentials.read(self._creds)
            if self.name not in (None, found.name):
                raise Unreachable(f"{self._creds} is the key of {found.name}, not of {self.name}")
            return found
        assert self.name is not None
        path = creds_path(self.folder, self.name)
        if not (re.fullmatch(NAME_PATTERN, self.name) and path.exists()):
            self.urls()
            raise Unreachable(
                f"{self.folder} has no key for the agent {self.name!r}; "
                "add it with `batonlog agent add`"
            )
        return Credentials.read(path)
