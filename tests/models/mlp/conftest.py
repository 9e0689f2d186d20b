import pytest


@pytest.fixture(params=["regression", "classification"])
def task(request):
    return request.param
