import sys

from pytest_setshift.cli import main

sys.exit(main())
