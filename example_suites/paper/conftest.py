"""Gives the set-shifting tests the paper's sampling settings, where the models take them."""

import pytest

REASONING = {"reasoning": "medium"}
SAMPLING = {"temperature": 0.7, "top_p": 0.95}
# Their models refuse temperature and top_p while they reason.
WITHOUT_SAMPLING = ("anthropic:", "openai:")


def takes_sampling(config):
    """All models of a run get the same settings, so that they can be compared."""
    models = config.getoption("setshift_model") or config.getini("setshift_model") or []
    if isinstance(models, str):
        models = models.split()
    return not any(model.startswith(WITHOUT_SAMPLING) for model in models)


def pytest_collectstart(collector):
    if collector.name == "test_set_shifting.py":
        options = REASONING | SAMPLING if takes_sampling(collector.config) else REASONING
        collector.add_marker(pytest.mark.shift(options=options))


def pytest_report_header(config):
    if not takes_sampling(config):
        return "paper suite: without the paper's temperature and top_p, which the provider refuses"
    return None
