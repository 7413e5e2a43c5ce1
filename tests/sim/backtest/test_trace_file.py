import pytest

from fleetwarden.errors import InputError
from fleetwarden.sim.backtest.trace_file import MOST_BYTES, read_trace


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "trace.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_trace(path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "minute,arrivals\n0,10\n5,0\n10,1250\n",
        "\ufeffMinute;Arrivals\r\n0;10\r\n5;0\r\n10;1250\r\n;\r\n",
        "minute\tarrivals\r0\t10\r5\t0\r10\t1250",
        '"minute", "arrivals"\n"0", "10"\n"5", "0"\n"10", "1,250"\n',
        "minute;arrivals\n0;10,00\n5;0,00\n10;1.250,00\n",
        "sep=;\nminute;arrivals\n0;10\n5;0\n10;1\u00a0250\n",
        "Jobs, March 2026\n\nminute,arrivals\n0,10\n\n5,0\n10,1250\nTotal,1260\n",
        ",arrivals,note,minute\n1,1250,busy,10\n2,10,,0\n3,0,,5\n",
        "0,10\n5,0\n10,1.25E+03\n",
        "timestamp,arrivals\n2026-03-01 00:00,10\n2026-03-01 00:05,0\n2026-03-01 00:10,1250\n",
    ],
)
def test_bins_read_the_same_however_they_were_saved(read, text):
    assert read(text).totals[::5] == pytest.approx((0, 10, 10, 1260))


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-13T12:59:10Z\n2026-03-13T12:59:40Z\n2026-03-13T13:01:00Z\n",
        "timestamp\n2026-03-13 14:01:00+01:00\n2026-03-13 12:59:10+00:00\n2026-03-13 12:59:40Z\n",
        "job,submitted\n1,3/13/2026 12:59 PM\n2,3/13/2026 12:59 PM\n3,3/13/2026 1:01 PM\n",
        "Zeit\r\n13.03.2026 12:59:10\r\n13.03.2026 12:59:40\r\n13.03.2026 13:01:00\r\n",
        "date,time\n2026-03-13,12:59:10\n2026-03-13,12:59:40\n2026-03-13,13:01:00\n",
        "1773406750\n1773406780\n1773406860\n",
        "1773406750000\n1773406780000\n1773406860000\n",
        "46094.541088\n46094.541435\n46094.542362\n",
    ],
)
def test_timestamps_read_the_same_however_they_were_saved(read, text):
    assert read(text).totals == (0, 2, 2, 3)


def test_a_bin_without_a_row_is_empty(read):
    assert read("minute,arrivals\n0,5\n5,5\n20,5\n").totals[::5] == (0, 5, 10, 10, 10, 15)


def test_only_the_first_14_days_are_played(read):
    trace = read("minute,arrivals\n0,5\n5,5\n99999999999,5\n")
    assert (trace.days, trace.jobs) == (14, 10)


def test_scaling_gives_the_mean_asked_for(read):
    assert read("minute,arrivals\n0,1\n60,2\n").scaled_to(50).jobs == 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("minute,arrivals\n", "no rows"),
        ("minute,arrivals\n0,0\n5,0\n", "no arrivals"),
        ("minute,arrivals\n0,3\n5,many\n", "line 3: 'many'"),
        ("minute,arrivals\n0,3\n5,-1\n", "line 3: '-1'"),
        ("minute,arrivals\n0,3\n5,nan\n", "line 3: 'nan'"),
        ("minute,arrivals\n0,3\n0,4\n", "lines 2 and 3"),
        ("minute,arrivals\n#N/A,3\n5,4\n", "line 2: '#N/A'"),
        ("minute\n0\n5\n", "which columns"),
        ("minute,load,errors\n0,3,1\n5,4,1\n", "which columns"),
        ("1/2/2026 10:00\n1/3/2026 10:00\n", "day or the month first"),
        ("2026-03-13 10:00\n2026-13-45 10:00\n", "line 2"),
        (b"\xff\xfe0\x00", "UTF-8"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_file_over_the_limit_is_refused(read):
    with pytest.raises(InputError, match="limit"):
        read(b"1\n" * (MOST_BYTES // 2 + 1))
