"""A Node.js program on the official TypeScript MCP SDK, as a cmd: agent."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fake_model import FakeModel
from support.conformance import check_forks_and_resume, check_scramble, either

BRIDGE = [sys.executable, "-m", "pytest_setshift.agents.mcp.bridge", "{SETSHIFT_MCP_URL}"]

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js and npm"),
]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    install = ["npm", "install", f"--prefix={folder}", "--no-audit", "--ignore-scripts"]
    subprocess.run([*install, "@modelcontextprotocol/sdk@1"], check=True)
    return str(shutil.copy(Path(__file__).with_name("node_client.mjs"), folder))


@pytest.mark.parametrize("check", [check_forks_and_resume, check_scramble])
@pytest.mark.parametrize("server", [[], BRIDGE], ids=["http", "bridge"])
def test_a_node_client_plays_forks_resume_and_scramble_tasks(
    check, server, program, pytester, monkeypatch
):
    with FakeModel(either) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        agent = f"--setshift-agent=cmd:{shlex.join(['node', program, *server])}"
        check(pytester, model, agent, "--setshift-model=fake", "--setshift-option=fork=true")
