import threading

import pytest
from threadpoolctl import threadpool_limits

from twinreg.common.threads import all_cores, in_parallel, in_pipeline


@pytest.fixture(autouse=True)
def core_count(monkeypatch):
    """Replaces the usual fixture, so that the limits are read."""
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("variable", "blas", "expected"),
    [("", 3, 3), ("2", 3, 2), ("1,4", 3, 1), ("4", 1, 1), ("0", 3, 3), ("many", 3, 3)],
)
def test_the_tightest_limit_holds(variable, blas, expected, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    with threadpool_limits(blas), all_cores() as workers:
        assert workers == expected


def test_work_stays_on_the_calling_thread_only_while_it_is_limited():
    def threads():
        return set(in_parallel(lambda _: threading.get_ident(), range(4)))

    with threadpool_limits(2):
        with threadpool_limits(1):
            assert threads() == {threading.get_ident()}
        assert threading.get_ident() not in threads()


def test_a_pipeline_keeps_the_order_and_reads_only_a_little_ahead():
    made = []
    items = (made.append(i) or i for i in range(20))
    with threadpool_limits(2):
        for i, square in enumerate(in_pipeline(lambda x: x * x, items)):
            assert square == i * i
            assert len(made) == min(i + 2, 20)
    assert i == 19


def test_a_pipeline_raises_the_first_error_in_the_order_of_the_items():
    with threadpool_limits(2):
        with pytest.raises(ZeroDivisionError):
            list(in_pipeline(lambda x: 1 / x, map(int, ["0", "word"])))
        with pytest.raises(ValueError, match="word"):
            list(in_pipeline(lambda x: 1 / x, map(int, ["1", "word", "0"])))
