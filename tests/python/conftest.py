"""The package of this checkout, on the library and the commands that are under test."""

import os

from tests.support.commands import BIN

os.environ["PACKMAMBA_PREFIX"] = str(BIN.parent)
