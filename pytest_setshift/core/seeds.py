"""Digests and random streams that depend only on what they are for."""

import hashlib
import json
import random


def digest(*parts: object) -> str:
    """16 hex digits that are the same for equal JSON data in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def derive_seed(*purpose: object) -> int:
    """A seed of 31 bits, which fits a provider's `seed` parameter."""
    return int(digest(*purpose), 16) >> 33


def seeded(*purpose: object) -> random.Random:
    return random.Random(int(digest(*purpose), 16))
