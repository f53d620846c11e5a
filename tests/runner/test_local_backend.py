"""This machine's backend keeps the contract. tests/cluster holds Ray's to the same."""

import pytest
from backend_contract import BackendContract

from autotune.operations import open_backend


class TestLocalBackend(BackendContract):
    @pytest.fixture
    def backend(self):
        with open_backend(None) as opened:
            yield opened
