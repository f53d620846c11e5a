"""This machine's runner keeps the contract. tests/cluster holds Ray's to the same."""

import pytest
from runner_contract import RunnerContract

from autotune.sites import open_site


class TestLocalRunner(RunnerContract):
    @pytest.fixture
    def site(self):
        with open_site(None) as opened:
            yield opened
