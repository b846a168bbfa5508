"""The JSON Schema of a domain file. Run this module to write the shipped copy again."""

import json
from pathlib import Path

from pytest_setshift.domain.model import Domain

SHIPPED = Path(__file__).parents[1] / "schemas" / "domain.schema.json"


def generate() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | Domain.model_json_schema(), indent=2) + "\n"


if __name__ == "__main__":
    SHIPPED.write_text(generate(), encoding="utf-8")
