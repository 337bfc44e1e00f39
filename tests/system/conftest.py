from contextlib import closing

import pytest

from tests.project import Project


@pytest.fixture
def project(tmp_path, corpus, blank_workspace):
    with closing(Project(tmp_path, corpus, blank_workspace)) as project:
        yield project
