import importlib
import os
import sys

from stand_ins import MODEL

# `import app` gives the version that SHOP names, as if that commit were checked out.
sys.modules["app"] = app = importlib.import_module(os.environ.get("SHOP", "mended"))
app.agent.model = MODEL
