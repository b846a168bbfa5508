"""The studies that a `change` marker asks for: of scenarios, or of single requests."""

from collections.abc import Iterator

from pytest_setshift.core.policy import resolve_policy
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.experiments.change.change import with_object_names
from pytest_setshift.experiments.change.requests.design import request_designs
from pytest_setshift.experiments.change.scenarios.design import scenario_designs
from pytest_setshift.experiments.design import Variant
from pytest_setshift.experiments.marker import MarkerArguments, combinations


def variants(arguments: MarkerArguments) -> Iterator[Variant]:
    changes = with_object_names(arguments.given.get("changes"), arguments.name_of)
    given = {**arguments.given, "changes": changes}
    for (domain, policy), ids in combinations(
        arguments.choices("domain", arguments.domain, default="scheduling"),
        arguments.choices("policy", resolve_policy),
    ):
        toolbox = Toolbox(domain, None, policy)
        has_scenarios = toolbox.own is not None and bool(toolbox.own.scenarios)
        make = scenario_designs if has_scenarios else request_designs
        for design, tool in make(toolbox, given):
            yield Variant(design, tuple(design.paths), (*ids, tool) if tool else ids)
