"""The work that every peer carries: a brief of about 1 KB out, a result of about 200 B back."""

import base64
import random

Document = dict[str, str]

# Random, so that a store which compresses gains no more than it would on real text.
_TEXT = base64.b16encode(random.Random(0).randbytes(480)).decode()


def brief(label: str = "load") -> Document:
    return {"label": label, "text": _TEXT}


def answer(received: Document) -> Document:
    return {"label": received["label"], "text": received["text"][:170]}
