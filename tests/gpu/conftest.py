import pytest

from tests.gpu.stand_in import any_gpu


@pytest.fixture
def gpu():
    with any_gpu() as gpu:
        yield gpu
